#include "runtime/pooling.h"

#include "base/memory.h"
#include "base/numbers.h"

/* Every rank has a link and a buffer at each server. */
enum { MOST_USUAL_SERVERS = 8 };

/* A server beside a slow worker slows all the others, and asynchronous ones do not push at once. */
enum { RANKS_PER_ASYNC_SERVER = 4 };

static const char *contradiction(const trga_device_options *o) {
    bool is_async = o->pooling == TRGA_ASYNC_SERVERS;
    if ((unsigned)o->pooling > TRGA_ASYNC_SERVERS || o->servers < 0 ||
        o->staleness < TRGA_NEVER_STALE) {
        return "`pooling` must be a trga_pooling, and `servers` and `staleness` counts";
    }
    if (o->staleness != 0 && !is_async) {
        return "--staleness does nothing without --ps async; add that, or drop it";
    }
    if (o->pooling == TRGA_ALL_REDUCE) {
        return o->servers > 0 || o->dedicated_servers
                   ? "servers do nothing without --ps; add --ps sync or async, or drop them"
                   : NULL;
    }
    if (o->tensor_parallel > 1 || o->pipeline_parallel > 1 || o->stage_starts != NULL ||
        o->zero > 0) {
        return "parameter servers need workers that each hold the whole model, and shard the "
               "optimizer themselves; drop --tp, --pp and --zero, or --ps";
    }
    return is_async && o->balance
               ? "asynchronous workers go at their own pace already; drop --balance"
               : NULL;
}

trga_status pooling_resolve(trga_device_options *options, int ranks) {
    if (contradiction(options) != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "%s", contradiction(options));
    }
    if (options->pooling == TRGA_ALL_REDUCE) {
        return TRGA_OK;
    }
    if (options->servers == 0) {
        int64_t usual = options->pooling == TRGA_ASYNC_SERVERS
                            ? ceil_div(ranks, RANKS_PER_ASYNC_SERVER)
                            : ranks;
        options->servers = options->dedicated_servers ? 1 : (int)min_i64(usual, MOST_USUAL_SERVERS);
    }
    int64_t needed = (int64_t)options->servers + options->dedicated_servers;
    if (needed > ranks) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--servers %d%s takes %lld devices, not %d; use more devices or fewer servers",
                    options->servers, options->dedicated_servers ? " with a worker apart" : "",
                    (long long)needed, ranks);
    }
    options->staleness = options->staleness == 0 ? 2 * (ranks - first_worker(options))
                                                 : (int)max_i64(options->staleness, 0);
    return TRGA_OK;
}

trga_status pooling_first_shares(int **shares, const trga_device_options *resolved, int places) {
    *shares = NULL;
    if (resolved->balance && places - first_worker(resolved) < 2) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--balance does nothing without two data-parallel devices; drop it");
    }
    if (resolved->balance || resolved->dedicated_servers) {
        TRY(ALLOCATE(*shares, places));
        for (int place = first_worker(resolved); place < places; place++) {
            (*shares)[place] = 1;
        }
    }
    return TRGA_OK;
}
