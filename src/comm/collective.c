/* Every collective as a flow of elements from some ranks to others. */
#include "comm/collective.h"

#include <inttypes.h>

#include "base/dtype.h"

/* The ranks at one end of an element's way. */
typedef enum party {
    NOBODY,
    EVERYONE, /* as a source, their reduction */
    ROOT,
    OWNER, /* the one whose part has the element; its memory holds only that part */
    SENDER,
    RECEIVER
} party;

static const struct flow {
    const char *name;
    party from, to;
    const char *peer; /* how a message brings it in */
} flows[] = {
    [COLLECTIVE_BARRIER] = {"barrier", NOBODY, NOBODY, NULL},
    [COLLECTIVE_BROADCAST] = {"broadcast", ROOT, EVERYONE, "from"},
    [COLLECTIVE_ALL_REDUCE] = {"all_reduce", EVERYONE, EVERYONE, NULL},
    [COLLECTIVE_SCATTER] = {"scatter", ROOT, OWNER, "from"},
    [COLLECTIVE_GATHER] = {"gather", OWNER, ROOT, "to"},
    [COLLECTIVE_ALL_GATHER] = {"all_gather", OWNER, EVERYONE, NULL},
    [COLLECTIVE_REDUCE_SCATTER] = {"reduce_scatter", EVERYONE, OWNER, NULL},
    [COLLECTIVE_SEND] = {"send", SENDER, RECEIVER, "to"},
    [COLLECTIVE_RECEIVE] = {"receive", SENDER, RECEIVER, "from"},
};

/* A smaller chunk is not worth another rank's trouble, and a larger one would leave the cache. */
enum { SMALLEST_CHUNK_BYTES = 16 << 10, LARGEST_CHUNK_BYTES = 256 << 10 };

const char *collective_name(collective_kind kind) {
    return flows[kind].name;
}

bool collective_is_pairwise(const collective *what) {
    return flows[what->kind].from == SENDER;
}

bool collective_reduces(collective_kind kind) {
    return flows[kind].from == EVERYONE;
}

bool collective_has_peer(collective_kind kind) {
    return flows[kind].peer != NULL;
}

short_text collective_text(const collective *what) {
    static const char *const reductions[] = {
        [TRGA_SUM] = "sum of ", [TRGA_MAX] = "max of ", [TRGA_MIN] = "min of "};
    const struct flow *flow = &flows[what->kind];
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%s", flow->name);
    if (flow->peer != NULL) {
        text_append(text.chars, sizeof text.chars, " %s rank %d", flow->peer, what->peer);
    }
    if (flow->from != NOBODY) {
        text_append(text.chars, sizeof text.chars, " (%s%s, %s%" PRId64 " x %" PRId64 ")",
                    collective_reduces(what->kind) ? reductions[what->reduction] : "",
                    trga_dtype_name(what->dtype), what->rows_of_part ? "a part of " : "",
                    what->rows, what->row_elements);
    }
    return text;
}

int collective_authority(const collective_calls *calls) {
    return calls->of[0]->rows_of_part ? calls->of[0]->peer : 0;
}

static bool same_operation(const collective *a, const collective *b) {
    return collective_is_pairwise(a) ||
           (a->kind == b->kind && (!collective_has_peer(a->kind) || a->peer == b->peer) &&
            (!collective_reduces(a->kind) || a->reduction == b->reduction));
}

static bool same_elements(const collective *whole, const collective *call, int rank, int size) {
    int64_t rows = call->rows_of_part ? range_part(whole->rows, size, rank).count : whole->rows;
    return whole->kind == COLLECTIVE_BARRIER ||
           (call->dtype == whole->dtype && call->rows == rows &&
            call->row_elements == whole->row_elements && call->shortfall == whole->shortfall);
}

int collective_dissenter(const collective_calls *calls) {
    const collective *whole = calls->of[collective_authority(calls)];
    for (int i = 0; i < calls->count; i++) {
        if (!same_operation(whole, calls->of[i]) ||
            (calls->of[i] != whole && !same_elements(whole, calls->of[i], i, calls->count))) {
            return i;
        }
    }
    return -1;
}

static range part_elements(const collective *whole, int parts, int index) {
    return collective_elements(whole, range_part(whole->rows, parts, index));
}

static int owner_of(const collective *whole, int parts, int64_t element) {
    int owner = 0;
    while (owner + 1 < parts && part_elements(whole, parts, owner + 1).first <= element) {
        owner++;
    }
    return owner;
}

range collective_chunk(const collective_calls *calls, int64_t first) {
    const collective *whole = calls->of[collective_authority(calls)];
    const struct flow *flow = &flows[whole->kind];
    int64_t total = flow->from == NOBODY ? 0 : whole->rows * whole->row_elements - whole->shortfall;
    if (first == total) {
        return (range){first, 0};
    }
    int64_t end = total;
    if (flow->from == OWNER || flow->to == OWNER) {
        range part = part_elements(whole, calls->count, owner_of(whole, calls->count, first));
        end = part.first + part.count;
    }
    int64_t size = (int64_t)dtype_size(whole->dtype);
    int64_t share = round_up(ceil_div(total * size, calls->count), MEMORY_ALIGNMENT);
    int64_t bytes = min_i64(max_i64(share, SMALLEST_CHUNK_BYTES), LARGEST_CHUNK_BYTES);
    return (range){first, min_i64(bytes / size, end - first)};
}

/* The calls that a party stands for, and where in their memory an element of the whole lies. */
typedef struct place {
    int first_call, call_count;
    uint64_t offset;
} place;

static place locate(party who, const collective *whole, int call_count, int64_t element) {
    place found = {.call_count = who == EVERYONE ? call_count : 1};
    if (who == ROOT) {
        found.first_call = whole->peer;
    } else if (who == RECEIVER) {
        found.first_call = 1;
    } else if (who == OWNER) {
        found.first_call = owner_of(whole, call_count, element);
        element -= part_elements(whole, call_count, found.first_call).first;
    }
    found.offset = (uint64_t)element * dtype_size(whole->dtype);
    return found;
}

static trga_status reduce(stream *s, const collective_calls *calls, place source, place target,
                          int64_t count) {
    const device_memory *from[TRGA_MAX_DEVICES];
    device_memory *to[TRGA_MAX_DEVICES];
    for (int i = 0; i < source.call_count; i++) {
        from[i] = device_offset(calls->of[source.first_call + i]->from, source.offset);
    }
    for (int i = 0; i < target.call_count; i++) {
        to[i] = device_offset(calls->of[target.first_call + i]->to, target.offset);
    }
    return stream_backend(s)->combine(s, &(combination){.to = to,
                                                        .from = from,
                                                        .to_count = target.call_count,
                                                        .from_count = source.call_count,
                                                        .count = count,
                                                        .dtype = calls->of[0]->dtype,
                                                        .reduction = calls->of[0]->reduction});
}

static trga_status copy(stream *s, const collective_calls *calls, place source, place target,
                        int64_t count) {
    uint64_t bytes = (uint64_t)count * dtype_size(calls->of[0]->dtype);
    const device_memory *from = device_offset(calls->of[source.first_call]->from, source.offset);
    for (int i = 0; i < target.call_count; i++) {
        device_memory *to = device_offset(calls->of[target.first_call + i]->to, target.offset);
        if (to != from) {
            TRY(stream_backend(s)->copy(s, to, from, bytes));
        }
    }
    return TRGA_OK;
}

trga_status collective_move(stream *s, const collective_calls *calls, range chunk) {
    if (chunk.count == 0) {
        return TRGA_OK;
    }
    const collective *whole = calls->of[collective_authority(calls)];
    place source = locate(flows[whole->kind].from, whole, calls->count, chunk.first);
    place target = locate(flows[whole->kind].to, whole, calls->count, chunk.first);
    return source.call_count > 1 ? reduce(s, calls, source, target, chunk.count)
                                 : copy(s, calls, source, target, chunk.count);
}
