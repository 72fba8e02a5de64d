#include "comm/relay/courier.h"

#include <inttypes.h>
#include <string.h>

#include "comm/collective.h"

enum {
    ROUND_BYTES = 4 << 20,
    LEAST_SLOT_BYTES = 64 << 10, /* of a round, for each rank */
    FEW_BYTES = 64 << 10,        /* whose transfer costs less than another trip */
    LABEL_BYTES = MEMORY_ALIGNMENT,
    MOST_MESSAGE_BYTES = 1 << 30 /* MPI counts in ints */
};

static int64_t slot_bytes(const courier *c) {
    return round_up(max_i64(ROUND_BYTES / c->size, LEAST_SLOT_BYTES), MEMORY_ALIGNMENT);
}

trga_status courier_init(courier *c, const wire *w, const wire_group *group, const device *d,
                         arena *arrays) {
    *c = (courier){.wire = w, .rank = group->rank, .size = group->size};
    TRY(depot_init(&c->depot, d, (uint64_t)(slot_bytes(c) * c->size)));
    size_t size = (size_t)c->size;
    int *numbers = arena_allocate(arrays, 4 * size, sizeof(int));
    c->terms = arena_allocate(arrays, size, sizeof *c->terms);
    if (numbers == NULL || c->terms == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    c->out = (wire_parts){.sizes = numbers, .offsets = numbers + size};
    c->in = (wire_parts){.sizes = numbers + 2 * size, .offsets = numbers + 3 * size};
    return TRGA_OK;
}

static trga_status call(courier *c, const collective *what, wire_call request) {
    wire_error error;
    request.out = c->out;
    request.in = c->in;
    if (!c->wire->run(c->channel, &request, &error)) {
        c->wire_failed = true;
        return FAIL(TRGA_ERROR_RANK, "%s failed in %s: %s", collective_name(what->kind),
                    c->wire->library, error.text);
    }
    atomic_fetch_add(&c->rounds, 1);
    return TRGA_OK;
}

/* ---- Rounds ---- */

static int64_t total_of(const collective *what) {
    return collective_elements(what, (range){0, what->rows}).count;
}

static range part_of(const courier *c, const collective *what, int rank) {
    return collective_elements(what, range_part(what->rows, c->size, rank));
}

/* Up to `most` of a run's elements, after the first `done`. */
static range window(range run, int64_t done, int64_t most) {
    done = min_i64(done, run.count);
    return (range){run.first + done, min_i64(most, run.count - done)};
}

static int64_t slot_elements(const courier *c, const collective *what) {
    return slot_bytes(c) / (int64_t)depot_width(what);
}

/* Gives the ranks their places in turn, from rank 0. */
static char *place(wire_parts *parts, int rank, const collective *what, int64_t elements) {
    parts->offsets[rank] = rank > 0 ? parts->offsets[rank - 1] + parts->sizes[rank - 1] : 0;
    parts->sizes[rank] = (int)elements * (int)depot_width(what);
    return parts->start + parts->offsets[rank];
}

static char *place_of(const wire_parts *parts, int rank) {
    return parts->start + parts->offsets[rank];
}

/* Makes room for every rank's term of some elements. */
static void expect_terms(courier *c, const collective *what, int64_t elements) {
    for (int rank = 0; rank < c->size; rank++) {
        c->terms[rank] = place(&c->in, rank, what, elements);
    }
}

/* ---- Collectives in which every rank has the whole ---- */

static trga_status broadcast(courier *c, const collective *what, range run) {
    bool is_root = c->rank == what->peer;
    char *buffer = c->in.start;
    TRY(is_root ? depot_fetch(&c->depot, buffer, what, run) : TRGA_OK);
    TRY(call(c, what,
             (wire_call){.verb = WIRE_BROADCAST,
                         .buffer = buffer,
                         .count = (int)run.count * (int)depot_width(what),
                         .root = what->peer}));
    return is_root && what->from == what->to ? TRGA_OK
                                             : depot_deliver(&c->depot, what, run, buffer);
}

static trga_status sum_in_library(courier *c, const collective *what, range run) {
    char *buffer = c->in.start;
    TRY(depot_fetch(&c->depot, buffer, what, run));
    TRY(call(
        c, what,
        (wire_call){
            .verb = WIRE_SUM, .buffer = buffer, .count = (int)run.count, .dtype = what->dtype}));
    return depot_deliver(&c->depot, what, run, buffer);
}

static trga_status reduce_everywhere(courier *c, const collective *what, range run) {
    expect_terms(c, what, run.count);
    TRY(depot_fetch(&c->depot, place_of(&c->in, c->rank), what, run));
    TRY(call(c, what, (wire_call){.verb = WIRE_ALL_GATHER}));
    return depot_deliver_reduced(&c->depot, what, run, c->terms, c->size);
}

static trga_status reduce_in_shares(courier *c, const collective *what, range run) {
    int64_t own = range_part(run.count, c->size, c->rank).count;
    for (int rank = 0; rank < c->size; rank++) {
        (void)place(&c->out, rank, what, range_part(run.count, c->size, rank).count);
    }
    expect_terms(c, what, own);
    TRY(depot_fetch(&c->depot, c->out.start, what, run));
    TRY(call(c, what, (wire_call){.verb = WIRE_ALL_TO_ALL}));
    TRY(depot_reduce(&c->depot, place_of(&c->out, c->rank), what, own, c->terms, c->size));
    wire_parts spent = c->in;
    c->in = c->out;
    c->out = spent;
    TRY(call(c, what, (wire_call){.verb = WIRE_ALL_GATHER}));
    return depot_deliver(&c->depot, what, run, c->in.start);
}

static trga_status in_rounds(courier *c, const collective *what, int64_t each,
                             trga_status (*one_round)(courier *, const collective *, range)) {
    range whole = {0, total_of(what)};
    for (int64_t done = 0; done < whole.count; done += each) {
        TRY(one_round(c, what, window(whole, done, each)));
    }
    return TRGA_OK;
}

/* Gathering all the terms takes half the trips of a library's all-reduce, and between two ranks no
 * more bytes. That all-reduce has no FP32 sums of BF16, and its comparisons pass over a NaN. */
static trga_status all_reduce(courier *c, const collective *what) {
    int64_t each = slot_elements(c, what);
    if (c->size <= 2 || total_of(what) * (int64_t)depot_width(what) * c->size <= FEW_BYTES) {
        return in_rounds(c, what, each, reduce_everywhere);
    }
    bool plain = what->reduction == TRGA_SUM && !what->as_bf16;
    return in_rounds(c, what, each * c->size, plain ? sum_in_library : reduce_in_shares);
}

/* ---- Collectives between a whole and every rank's part ----
 *
 * A round takes the same window of each part. Rank 0's part is as long as any. */

static trga_status all_gather(courier *c, const collective *what) {
    int64_t each = slot_elements(c, what);
    range own = part_of(c, what, c->rank);
    for (int64_t done = 0; done < part_of(c, what, 0).count; done += each) {
        for (int rank = 0; rank < c->size; rank++) {
            (void)place(&c->in, rank, what, window(part_of(c, what, rank), done, each).count);
        }
        TRY(depot_fetch(&c->depot, place_of(&c->in, c->rank), what,
                        window((range){0, own.count}, done, each)));
        TRY(call(c, what, (wire_call){.verb = WIRE_ALL_GATHER}));
        bool in_place =
            what->from == device_offset(what->to, (uint64_t)own.first * depot_width(what));
        for (int rank = 0; rank < c->size; rank++) {
            if (rank != c->rank || !in_place) {
                TRY(depot_deliver(&c->depot, what, window(part_of(c, what, rank), done, each),
                                  place_of(&c->in, rank)));
            }
        }
    }
    return TRGA_OK;
}

static trga_status reduce_scatter(courier *c, const collective *what) {
    int64_t each = slot_elements(c, what);
    for (int64_t done = 0; done < part_of(c, what, 0).count; done += each) {
        for (int rank = 0; rank < c->size; rank++) {
            range run = window(part_of(c, what, rank), done, each);
            TRY(depot_fetch(&c->depot, place(&c->out, rank, what, run.count), what, run));
        }
        range own = window((range){0, part_of(c, what, c->rank).count}, done, each);
        expect_terms(c, what, own.count);
        TRY(call(c, what, (wire_call){.verb = WIRE_ALL_TO_ALL}));
        TRY(depot_deliver_reduced(&c->depot, what, own, c->terms, c->size));
    }
    return TRGA_OK;
}

/* ---- Messages ---- */

typedef struct parcel {
    const collective *what;
    range elements; /* of `from` if it is sent, and else of `to` */
    int peer;
    bool sends;
} parcel;

static int64_t parcel_bytes(const parcel *p) {
    return p->elements.count * (int64_t)depot_width(p->what);
}

/* It goes ahead as a message of its own, since Gloo aborts on one that is larger than expected. */
typedef struct label {
    int64_t dtype, elements;
} label;

static label label_of(const parcel *p) {
    return (label){p->what->dtype, p->elements.count};
}

static trga_status check_label(const parcel *p, const char *arrived) {
    label theirs;
    label own = label_of(p);
    memcpy(&theirs, arrived, sizeof theirs);
    if (theirs.dtype != own.dtype || theirs.elements != own.elements) {
        return FAIL(TRGA_ERROR_RANK,
                    "the ranks disagree: %s is sent %" PRId64 " elements of %s by rank %d",
                    collective_text(p->what).chars, theirs.elements,
                    trga_dtype_name((trga_dtype)theirs.dtype), p->peer);
    }
    return TRGA_OK;
}

/* A parcel's place in the depot has its label, and then its elements. */
static trga_status pack(courier *c, wire_message *messages, int *count, const parcel *p,
                        char *start) {
    int64_t bytes = parcel_bytes(p);
    if (*count + 1 + ceil_div(bytes, MOST_MESSAGE_BYTES) > WIRE_MOST_MESSAGES) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "%s is too large; cut the tensor up",
                    collective_text(p->what).chars);
    }
    label own = label_of(p);
    memcpy(start, &own, sizeof own);
    messages[(*count)++] = (wire_message){start, sizeof own, p->peer, p->sends};
    start += LABEL_BYTES;
    for (int64_t done = 0; done < bytes; done += MOST_MESSAGE_BYTES) {
        int size = (int)min_i64(bytes - done, MOST_MESSAGE_BYTES);
        messages[(*count)++] = (wire_message){start + done, size, p->peer, p->sends};
    }
    return p->sends ? depot_fetch(&c->depot, start, p->what, p->elements) : TRGA_OK;
}

static trga_status post(courier *c, const collective *what, const wire_message *first, int count) {
    wire_call request = {.verb = WIRE_MESSAGES, .messages = first, .count = count};
    return count > 0 ? call(c, what, request) : TRGA_OK;
}

/* They go whole. Rounds would make each wait for the others, which their peers do not expect. */
static trga_status pass(courier *c, const parcel *all, int count) {
    int64_t offsets[COURIER_MOST_TOGETHER + 1] = {0};
    for (int i = 0; i < count; i++) {
        offsets[i + 1] = offsets[i] + LABEL_BYTES + round_up(parcel_bytes(&all[i]), LABEL_BYTES);
    }
    TRY(depot_reserve(&c->depot, (uint64_t)offsets[count]));
    char *memory = c->depot.memory;
    wire_message messages[WIRE_MOST_MESSAGES];
    int message_count = 0;
    for (int i = 0; i < count; i++) {
        TRY(pack(c, messages, &message_count, &all[i], memory + offsets[i]));
    }
    int ahead = count == 1 && !all->sends;
    TRY(post(c, all->what, messages, ahead));
    TRY(check_label(all, memory));
    TRY(post(c, all->what, messages + ahead, message_count - ahead));
    for (int i = 0; i < count; i++) {
        const parcel *p = &all[i];
        if (!p->sends) {
            TRY(check_label(p, memory + offsets[i]));
            TRY(depot_deliver(&c->depot, p->what, p->elements, memory + offsets[i] + LABEL_BYTES));
        }
    }
    return TRGA_OK;
}

/* Only the root knows every part's size, which Gloo's own scatter and gather take to be equal. */
static trga_status scatter_or_gather(courier *c, const collective *what) {
    bool scatters = what->kind == COLLECTIVE_SCATTER;
    range own = what->rows_of_part ? (range){0, total_of(what)} : part_of(c, what, c->rank);
    range alone = {0, own.count};
    if (c->rank != what->peer) {
        return pass(c, &(parcel){what, alone, what->peer, !scatters}, 1);
    }
    for (int rank = 0; rank < c->size; rank++) {
        if (rank != c->rank) {
            TRY(pass(c, &(parcel){what, part_of(c, what, rank), rank, scatters}, 1));
        }
    }
    TRY(depot_reserve(&c->depot, (uint64_t)own.count * depot_width(what)));
    TRY(depot_fetch(&c->depot, c->depot.memory, what, scatters ? own : alone));
    return depot_deliver(&c->depot, what, scatters ? alone : own, c->depot.memory);
}

static trga_status send_and_receive(courier *c, const collective *all, int count) {
    parcel parcels[COURIER_MOST_TOGETHER] = {{.what = all}};
    for (int i = 0; i < count; i++) {
        parcels[i] =
            (parcel){&all[i], {0, total_of(&all[i])}, all[i].peer, all[i].kind == COLLECTIVE_SEND};
    }
    return pass(c, parcels, count);
}

trga_status courier_carry(courier *c, const collective *all, int count) {
    c->out.start = c->depot.memory;
    c->in.start = c->depot.memory + c->depot.round_bytes;
    switch (all->kind) {
    case COLLECTIVE_BARRIER:
        return call(c, all, (wire_call){.verb = WIRE_BARRIER});
    case COLLECTIVE_BROADCAST:
        return in_rounds(c, all, slot_elements(c, all) * c->size, broadcast);
    case COLLECTIVE_ALL_REDUCE:
        return all_reduce(c, all);
    case COLLECTIVE_ALL_GATHER:
        return all_gather(c, all);
    case COLLECTIVE_REDUCE_SCATTER:
        return reduce_scatter(c, all);
    case COLLECTIVE_SCATTER:
    case COLLECTIVE_GATHER:
        return scatter_or_gather(c, all);
    default:
        return send_and_receive(c, all, count);
    }
}
