/* How the hosts of a team's processes pool what each knows: through their devices, which is the one
 * way that every transport has. */
#include "runtime/team.h"

enum { CHUNK_WORDS = 1 << 20 };

typedef struct pooling {
    int32_t *words;
    int64_t count;
} pooling;

static trga_status sum_chunk(trga_comm *comm, device_memory *staging, int32_t *words,
                             int64_t count) {
    const backend *owner = stream_backend(comm->stream);
    uint64_t bytes = (uint64_t)count * sizeof *words;
    TRY(owner->upload(comm->stream, staging, words, bytes));
    TRY(communicator_run(comm->communicator, comm->stream,
                         &(collective){.kind = COLLECTIVE_ALL_REDUCE,
                                       .from = staging,
                                       .to = staging,
                                       .dtype = TRGA_I32,
                                       .rows = count,
                                       .row_elements = 1,
                                       .reduction = TRGA_SUM}));
    TRY(owner->download(comm->stream, words, staging, bytes));
    return owner->synchronize(comm->stream);
}

static trga_status sum_words(trga_comm *comm, void *user) {
    const pooling *p = user;
    device_memory *staging = NULL;
    uint64_t bytes = (uint64_t)min_i64(p->count, CHUNK_WORDS) * sizeof(int32_t);
    TRY(stream_backend(comm->stream)->allocate(&staging, comm->stream->device, bytes));
    saved_error first = {0};
    for (int64_t at = 0; first.status == TRGA_OK && at < p->count; at += CHUNK_WORDS) {
        error_save(&first,
                   sum_chunk(comm, staging, p->words + at, min_i64(p->count - at, CHUNK_WORDS)));
    }
    device_release(comm->stream, &staging);
    return error_restore(&first);
}

trga_status team_sum_words(team *t, void *words, int64_t count) {
    return team_spans_processes(t) && count > 0 ? team_run(t, sum_words, &(pooling){words, count})
                                                : TRGA_OK;
}
