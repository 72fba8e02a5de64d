#include "support/wires.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "comm/collective.h"
#include "comm/world/world.h"
#include "runtime/devices.h"
#include "runtime/networks.h"

/* More than two rounds of the courier's, in floats. */
enum { MOST_ELEMENTS = 2300000, MOST_BYTES = 8 * MOST_ELEMENTS, MOST_RANKS = 8 };

void wires_install(void) {
    const char *before = getenv("TRIGA_MODULE_PATH");
    file_path path = path_format("%s:" TRIGA_BUILD_FOLDER, before != NULL ? before : "");
    (void)setenv("TRIGA_MODULE_PATH", path.chars, 1);
}

void need_wire(const char *name) {
    if (!path_exists(path_format(TRIGA_BUILD_FOLDER "/triga-%s.so", name).chars)) {
        print_message("this build has no triga-%s.so\n", name);
        skip();
    }
}

trga_status wired_connect(communicator **made, const wired_rank *self, int serial,
                          const int *members, int count, double timeout) {
    const network *carrier = NULL;
    TRY(network_find(&carrier, self->network));
    char name[32];
    (void)snprintf(name, sizeof name, "test %d %d", serial, members[0]);
    network_group group = {.name = name,
                           .serial = serial,
                           .members = members,
                           .size = count,
                           .world_rank = self->rank,
                           .world_size = self->size,
                           .address = world()->address,
                           .crowded = true,
                           .line = world_lifeline(timeout),
                           .put = world_put,
                           .get = world_get};
    while (group.rank + 1 < count && members[group.rank] != self->rank) {
        group.rank++;
    }
    return carrier->connect(made, self->stream, &group);
}

/* The operands of a check, and a copy on the host. */
static device_memory *source, *target;
static char *host;

trga_status wired_run(const char *network_name, const char *device_name, wired_fn *work) {
    static const int everyone[MOST_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7};
    wired_rank self = {.network = network_name, .rank = world()->rank, .size = world()->size};
    const device *d = NULL;
    TRY(device_find(&d, device_name));
    TRY(device_borrow_stream(&self.stream, d));
    TRY(d->backend->allocate(&source, d, MOST_BYTES));
    TRY(d->backend->allocate(&target, d, MOST_BYTES));
    TRY(ALLOCATE(host, MOST_BYTES));
    TRY(wired_connect(&self.all, &self, 1, everyone, self.size, 120));
    trga_status status = work(&self);
    self.all->transport->disconnect(self.all);
    return device_return_stream(self.stream, status);
}

/* ---- Closed forms ---- */

/* Whole numbers. BF16 rounds them to multiples of 4, and would round their sums further. */
static double term(int rank, int64_t element) {
    return (double)(513 + 4 * ((element * (2 * rank + 3) + rank) % 113));
}

static double reduced(const collective *what, int ranks, int64_t element) {
    double result = 0;
    for (int rank = 0; rank < ranks; rank++) {
        double next = term(rank, element) - what->as_bf16;
        result = rank == 0                     ? next
                 : what->reduction == TRGA_SUM ? result + next
                 : what->reduction == TRGA_MAX ? fmax(result, next)
                                               : fmin(result, next);
    }
    return result;
}

static double host_element(trga_dtype dtype, int64_t i) {
    return dtype == TRGA_F32   ? ((float *)host)[i]
           : dtype == TRGA_F64 ? ((double *)host)[i]
           : dtype == TRGA_I32 ? ((int32_t *)host)[i]
                               : (double)((int64_t *)host)[i];
}

static trga_status fill(stream *s, const device_memory *to, trga_dtype dtype, int rank, range run) {
    for (int64_t i = 0; i < run.count; i++) {
        double number = rank >= 0 ? term(rank, run.first + i) : -1;
        if (dtype == TRGA_F32) {
            ((float *)host)[i] = (float)number;
        } else if (dtype == TRGA_F64) {
            ((double *)host)[i] = number;
        } else if (dtype == TRGA_I32) {
            ((int32_t *)host)[i] = (int32_t)number;
        } else {
            ((int64_t *)host)[i] = (int64_t)number;
        }
    }
    return stream_backend(s)->upload(s, device_offset(to, 0), host,
                                     (uint64_t)run.count * dtype_size(dtype));
}

static trga_status read_back(stream *s, const device_memory *from, trga_dtype dtype,
                             int64_t count) {
    TRY(stream_backend(s)->download(s, host, from, (uint64_t)count * dtype_size(dtype)));
    return stream_backend(s)->synchronize(s);
}

/* An all-reduce too large for one trip sends its FP32 sums back as BF16. */
static bool is_right(const collective *what, int ranks, double actual, double expected) {
    bool rounded = what->as_bf16 && what->kind == COLLECTIVE_ALL_REDUCE && ranks > 2 &&
                   what->rows * what->row_elements > 100000;
    double step = expected < 2048 ? 8 : 16;
    return actual == (rounded ? step * nearbyint(expected / step) : expected);
}

static trga_status check_one(wired_rank *self, collective what, bool in_place) {
    collective_kind kind = what.kind;
    bool from_parts = kind == COLLECTIVE_GATHER || kind == COLLECTIVE_ALL_GATHER;
    bool to_parts = kind == COLLECTIVE_SCATTER || kind == COLLECTIVE_REDUCE_SCATTER;
    range whole = collective_elements(&what, (range){0, what.rows});
    range own = collective_elements(&what, range_part(what.rows, self->size, self->rank));
    range got = to_parts ? own : whole;
    uint64_t own_offset = (uint64_t)own.first * dtype_size(what.dtype);
    what.from = in_place ? device_offset(target, from_parts ? own_offset : 0) : source;
    what.to = device_offset(target, in_place && to_parts ? own_offset : 0);
    TRY(fill(self->stream, target, what.dtype, -1, (range){0, whole.count + 1}));
    TRY(fill(self->stream, what.from, what.dtype, self->rank, from_parts ? own : whole));

    collective told = what;
    if ((kind == COLLECTIVE_SCATTER || kind == COLLECTIVE_GATHER) && self->rank != what.peer) {
        told.rows_of_part = true;
        told.rows = range_part(what.rows, self->size, self->rank).count;
        got.count = kind == COLLECTIVE_GATHER ? 0 : got.count;
    }
    TRY(communicator_run(self->all, self->stream, &told));
    TRY(read_back(self->stream, what.to, what.dtype, got.count + 1));
    for (int64_t i = 0, owner = 0; i < got.count; i++) {
        while (from_parts && owner + 1 < self->size &&
               i >= range_part(what.rows, self->size, (int)owner + 1).first * what.row_elements) {
            owner++;
        }
        double expected = collective_reduces(kind)
                              ? reduced(&what, self->size, got.first + i)
                              : term(from_parts ? (int)owner : what.peer, got.first + i);
        if (!is_right(&what, self->size, host_element(what.dtype, i), expected)) {
            return FAIL(TRGA_ERROR_INTERNAL, "%s: element %lld is %g, not %g",
                        collective_text(&what).chars, (long long)i, host_element(what.dtype, i),
                        expected);
        }
    }
    EXPECT(in_place || host_element(what.dtype, got.count) == -1);
    return TRGA_OK;
}

static trga_status check_size(wired_rank *self, int64_t rows, int64_t row_elements) {
    static const trga_dtype dtypes[] = {TRGA_F32, TRGA_F64, TRGA_I32, TRGA_I64};
    bool large = rows * row_elements > 100000;
    for (int kind = COLLECTIVE_BROADCAST; kind <= COLLECTIVE_REDUCE_SCATTER; kind++) {
        bool reduces = collective_reduces((collective_kind)kind);
        bool rooted_parts = kind == COLLECTIVE_SCATTER || kind == COLLECTIVE_GATHER;
        for (int form = 0; form < (!reduces ? 2 - large : large ? 3 : 6); form++) {
            collective what = {.kind = (collective_kind)kind,
                               .dtype = dtypes[form > 2 ? form - 2 : 0],
                               .rows = rows,
                               .row_elements = row_elements,
                               .shortfall =
                                   kind >= COLLECTIVE_ALL_GATHER && rows > 0 ? row_elements / 2 : 0,
                               .reduction = form == 2   ? TRGA_MAX
                                            : form == 4 ? TRGA_MIN
                                                        : TRGA_SUM,
                               .peer = (form + 1) % self->size,
                               .as_bf16 = reduces && form == 1};
            TRY(check_one(self, what, form % 2 == 0 && !rooted_parts));
        }
    }
    return TRGA_OK;
}

static trga_status check_nan_wins(wired_rank *self, int64_t count) {
    stream *s = self->stream;
    TRY(fill(s, target, TRGA_F32, self->rank, (range){0, count}));
    TRY(stream_backend(s)->upload(s, device_offset(target, sizeof(float) * (size_t)self->rank),
                                  &(float){NAN}, sizeof(float)));
    TRY(communicator_run(self->all, s,
                         &(collective){COLLECTIVE_ALL_REDUCE, target, target, TRGA_F32, count, 1,
                                       .reduction = TRGA_MAX}));
    TRY(read_back(s, target, TRGA_F32, count));
    for (int i = 0; i <= self->size; i++) {
        EXPECT((isnan(host_element(TRGA_F32, i)) != 0) == (i < self->size));
    }
    return TRGA_OK;
}

/* The sums of these terms depend on their order. */
static trga_status check_same_bits(wired_rank *self, int64_t count) {
    stream *s = self->stream;
    uint64_t digests[2] = {0, 0};
    for (int run = 0; run < 2; run++) {
        for (int64_t i = 0; i < count; i++) {
            ((float *)host)[i] = (float)(1 / term(self->rank, i));
        }
        TRY(stream_backend(s)->upload(s, target, host, (uint64_t)count * sizeof(float)));
        pause_for(self->rank == run ? 0.02 : 0);
        TRY(communicator_run(self->all, s,
                             &(collective){COLLECTIVE_ALL_REDUCE, target, target, TRGA_F32, count,
                                           1, .reduction = TRGA_SUM}));
        TRY(read_back(s, target, TRGA_F32, count));
        for (int64_t i = 0; i < count; i++) {
            digests[run] = digests[run] * 1000003 + ((uint32_t *)host)[i];
        }
    }
    uint64_t all[MOST_RANKS];
    TRY(world_all_gather(all, digests, sizeof *all, "digests"));
    EXPECT(digests[0] == digests[1] && all[0] == digests[0]);
    return TRGA_OK;
}

trga_status check_collectives(wired_rank *self) {
    TRY(communicator_run(self->all, self->stream, &(collective){.kind = COLLECTIVE_BARRIER}));
    TRY(check_size(self, 0, 3));
    TRY(check_size(self, 1, 4));
    TRY(check_size(self, 7, 5));
    TRY(check_size(self, 2201, 1001));
    for (int64_t count = 10; count <= 100000; count *= 10000) {
        TRY(check_nan_wins(self, count));
        TRY(check_same_bits(self, count));
    }
    collective wide = {COLLECTIVE_ALL_REDUCE, .rows = 20000, .row_elements = 1};
    for (int i = 0; i < 3; i++) {
        wide.dtype = i == 0 ? TRGA_F64 : i == 1 ? TRGA_I32 : TRGA_I64;
        TRY(check_one(self, wide, false));
    }
    return TRGA_OK;
}

/* ---- Several under way ---- */

static trga_status expect_terms_of(wired_rank *self, int rank, int64_t count) {
    TRY(read_back(self->stream, target, TRGA_F32, count));
    for (int64_t i = 0; i < count; i++) {
        EXPECT(host_element(TRGA_F32, i) == term(rank, i));
    }
    return TRGA_OK;
}

/* Rank 0 starts them all before any other rank has started one. */
static trga_status sum_many(wired_rank *self) {
    enum { COUNT = 20, EACH = 50 };
    const transport *carrier = self->all->transport;
    collective what = {COLLECTIVE_ALL_REDUCE, .dtype = TRGA_F32, .rows = EACH, .row_elements = 1};
    ticket last = 0;
    TRY(fill(self->stream, target, TRGA_F32, self->rank, (range){0, (int64_t)COUNT * EACH}));
    TRY(self->rank > 0 ? world_barrier("rank 0's start") : TRGA_OK);
    for (uint64_t i = 0; i < COUNT; i++) {
        what.from = what.to = device_offset(target, i * EACH * sizeof(float));
        TRY(carrier->start(&last, self->all, self->stream, &what));
    }
    TRY(self->rank == 0 ? world_barrier("rank 0's start") : TRGA_OK);

    /* And it finishes none before the others have finished all. */
    TRY(self->rank == 0 ? world_barrier("the others' finish") : TRGA_OK);
    TRY(carrier->finish(self->all, self->stream, last));
    TRY(self->rank > 0 ? world_barrier("the others' finish") : TRGA_OK);
    TRY(read_back(self->stream, target, TRGA_F32, (int64_t)COUNT * EACH));
    for (int i = 0; i < COUNT * EACH; i++) {
        EXPECT(host_element(TRGA_F32, i) == reduced(&what, self->size, i));
    }
    return TRGA_OK;
}

/* Every rank sends first. Unless the two start together, they need a communicator each. */
static trga_status swap(wired_rank *self, communicator *sending, communicator *receiving, int to,
                        int from) {
    enum { COUNT = 300000 };
    ticket sent = 0;
    TRY(fill(self->stream, source, TRGA_F32, self->rank, (range){0, COUNT}));
    TRY(sending->transport->start(&sent, sending, self->stream,
                                  &(collective){COLLECTIVE_SEND, source, NULL, TRGA_F32, COUNT, 1,
                                                .peer = to, .with_next = sending == receiving}));
    TRY(communicator_run(
        receiving, self->stream,
        &(collective){COLLECTIVE_RECEIVE, NULL, target, TRGA_F32, COUNT, 1, .peer = from}));
    TRY(sending->transport->finish(sending, self->stream, sent));
    return expect_terms_of(self, sending == receiving ? from : self->size - 1 - self->rank, COUNT);
}

/* Of the last rank and the first, in that order. */
static trga_status swap_in_subgroups(wired_rank *self) {
    const int members[] = {self->size - 1, 0};
    communicator *ways[2] = {NULL, NULL};
    if (self->rank != members[0] && self->rank != members[1]) {
        return TRGA_OK;
    }
    TRY(wired_connect(&ways[0], self, 2, members, 2, 120));
    TRY(wired_connect(&ways[1], self, 3, members, 2, 120));
    int other = 1 - ways[0]->rank;
    TRY(swap(self, ways[1 - other], ways[other], other, other));
    ways[0]->transport->disconnect(ways[0]);
    ways[1]->transport->disconnect(ways[1]);
    return TRGA_OK;
}

trga_status check_overlap(wired_rank *self) {
    TRY(sum_many(self));
    TRY(swap(self, self->all, self->all, (self->rank + 1) % self->size,
             (self->rank + self->size - 1) % self->size));
    TRY(swap_in_subgroups(self));

    /* The count takes in the control plane's few messages. */
    enum { REPEATS = 100 };
    collective again = {COLLECTIVE_ALL_REDUCE, .dtype = TRGA_F32, .rows = 30, .row_elements = 1};
    uint64_t allocations = memory_allocation_count();
    for (int i = 0; i < REPEATS; i++) {
        TRY(check_one(self, again, true));
    }
    EXPECT(memory_allocation_count() - allocations < REPEATS);
    return TRGA_OK;
}
