#include "support/collectives.h"

#include <math.h>

#include "base/numbers.h"
#include "support/ranks.h"
#include "support/testing.h"

enum { MAX_ELEMENTS = 9 * 1500 };

/* One rank's tensors. Element i of the whole is 10 i + rank, before a collective. */
typedef struct fixture {
    trga_comm *comm;
    int rank, size, root;
    trga_dtype dtype;
    int64_t rows, columns;
    trga_tensor *whole, *part;
    int64_t part_start; /* in elements */
} fixture;

typedef trga_status (*check_fn)(fixture *f);

static trga_status make_line(trga_tensor **tensor, const fixture *f, int64_t rows, int64_t start) {
    int32_t values[MAX_ELEMENTS];
    for (int64_t i = 0; i < rows * f->columns; i++) {
        values[i] = (int32_t)(10 * (start + i) + f->rank);
    }
    trga_tensor *exact = NULL;
    TRY(trga_tensor_create(&exact, NULL, TRGA_I32, TRGA_SHAPE(rows, f->columns), values));
    trga_status status = trga_tensor_to(tensor, exact, trga_comm_device(f->comm), f->dtype);
    trga_tensor_free(exact);
    return status;
}

static trga_status read_values(int32_t *values, int64_t *count, const trga_tensor *tensor) {
    trga_tensor *exact = NULL;
    TRY(trga_tensor_to(&exact, tensor, NULL, TRGA_I32));
    *count = (int64_t)(trga_tensor_bytes(exact) / sizeof *values);
    trga_status status = trga_tensor_read(exact, values, trga_tensor_bytes(exact));
    trga_tensor_free(exact);
    return status;
}

static trga_status expect_line(const trga_tensor *tensor, int64_t first, int64_t step) {
    int32_t values[MAX_ELEMENTS];
    int64_t count = 0;
    TRY(read_values(values, &count, tensor));
    for (int64_t i = 0; i < count; i++) {
        EXPECT(values[i] == first + step * i);
    }
    return TRGA_OK;
}

/* The first `rows % size` ranks have one row more than the others. */
static int64_t rows_before(const fixture *f, int rank) {
    return rank * (f->rows / f->size) + min_i64(rank, f->rows % f->size);
}

static trga_status expect_all_parts(const fixture *f) {
    int32_t values[MAX_ELEMENTS];
    int64_t count = 0;
    TRY(read_values(values, &count, f->whole));
    for (int64_t i = 0, owner = 0; i < count; i++) {
        while (i >= rows_before(f, (int)owner + 1) * f->columns) {
            owner++;
        }
        EXPECT(values[i] == 10 * i + owner);
    }
    return TRGA_OK;
}

static trga_status check_once(fixture *f, check_fn check) {
    int64_t own_rows = rows_before(f, f->rank + 1) - rows_before(f, f->rank);
    EXPECT(trga_comm_rows(f->comm, f->rows) == own_rows);
    f->part_start = rows_before(f, f->rank) * f->columns;
    trga_status status = make_line(&f->whole, f, f->rows, 0);
    status = status == TRGA_OK ? make_line(&f->part, f, own_rows, f->part_start) : status;
    status = status == TRGA_OK ? check(f) : status;
    trga_tensor_free(f->whole);
    trga_tensor_free(f->part);
    return status;
}

static trga_status check_all_sizes(trga_comm *comm, void *user) {
    static const int64_t sizes[][2] = {{0, 3}, {3, 0}, {1, 1}, {5, 3}, {84, 2}, {9, 1500}};
    static const trga_dtype dtypes[] = {TRGA_F32, TRGA_F64, TRGA_I32, TRGA_I64};
    for (int i = 0; i < COUNT_OF(sizes) * COUNT_OF(dtypes); i++) {
        fixture f = {.comm = comm,
                     .rank = trga_comm_rank(comm),
                     .size = trga_comm_size(comm),
                     .root = i % trga_comm_size(comm),
                     .dtype = dtypes[i / COUNT_OF(sizes)],
                     .rows = sizes[i % COUNT_OF(sizes)][0],
                     .columns = sizes[i % COUNT_OF(sizes)][1]};
        TRY(check_once(&f, *(check_fn *)user));
    }
    return TRGA_OK;
}

static trga_status broadcast(fixture *f) {
    TRY(trga_broadcast(f->comm, f->whole, f->root));
    return expect_line(f->whole, f->root, 10);
}

static trga_status sum(fixture *f) {
    TRY(trga_reduce_scatter(f->comm, f->part, f->whole, TRGA_SUM));
    TRY(trga_all_reduce(f->comm, f->whole, TRGA_SUM));
    int64_t ranks = f->size * (f->size - 1) / 2;
    TRY(expect_line(f->part, 10 * f->size * f->part_start + ranks, 10 * f->size));
    return expect_line(f->whole, ranks, 10 * f->size);
}

static trga_status maximum(fixture *f) {
    TRY(trga_all_reduce(f->comm, f->whole, TRGA_MAX));
    return expect_line(f->whole, f->size - 1, 10);
}

static trga_status minimum(fixture *f) {
    TRY(trga_reduce_scatter(f->comm, f->part, f->whole, TRGA_MIN));
    TRY(expect_line(f->whole, f->rank, 10));
    return expect_line(f->part, 10 * f->part_start, 10);
}

static trga_status scatter(fixture *f) {
    TRY(trga_scatter(f->comm, f->part, f->rank == f->root ? f->whole : NULL, f->root));
    return expect_line(f->part, 10 * f->part_start + f->root, 10);
}

static trga_status gather(fixture *f) {
    TRY(trga_gather(f->comm, f->whole, f->part, f->root));
    return f->rank == f->root ? expect_all_parts(f) : expect_line(f->whole, f->rank, 10);
}

static trga_status all_gather(fixture *f) {
    TRY(trga_all_gather(f->comm, f->whole, f->part));
    return expect_all_parts(f);
}

static trga_status relay(fixture *f) {
    if (f->rank > 0) {
        TRY(trga_receive(f->comm, f->whole, f->rank - 1));
    }
    if (f->rank + 1 < f->size) {
        TRY(trga_send(f->comm, f->whole, f->rank + 1));
    }
    return expect_line(f->whole, 0, 10);
}

void check_closed_form(const char *devices, closed_form which) {
    check_fn checks[FORM_COUNT] = {broadcast, sum,    maximum,    minimum,
                                   scatter,   gather, all_gather, relay};
    assert_ok(trga_spawn(devices, NULL, check_all_sizes, (void *)&checks[which]));
}

static trga_status count_arrivals(trga_comm *comm, void *user) {
    atomic_int *arrivals = user;
    for (int round = 1; round <= 50; round++) {
        atomic_fetch_add(arrivals, 1);
        TRY(trga_barrier(comm));
        EXPECT(atomic_load(arrivals) >= round * trga_comm_size(comm));
    }
    return TRGA_OK;
}

static trga_status reduce_scalar(trga_comm *comm, void *element, trga_dtype dtype,
                                 trga_reduction reduction) {
    trga_tensor *tensor = NULL;
    TRY(trga_tensor_create(&tensor, trga_comm_device(comm), dtype, TRGA_SCALAR, element));
    trga_status status = trga_all_reduce(comm, tensor, reduction);
    if (status == TRGA_OK) {
        status = trga_tensor_read(tensor, element, trga_tensor_bytes(tensor));
    }
    trga_tensor_free(tensor);
    return status;
}

static trga_status reduce_extremes(trga_comm *comm, void *user) {
    (void)user;
    for (int i = 0; i < 2 * trga_comm_size(comm); i++) {
        float x = trga_comm_rank(comm) == i / 2 ? NAN : 1;
        TRY(reduce_scalar(comm, &x, TRGA_F32, i % 2 == 0 ? TRGA_MAX : TRGA_MIN));
        EXPECT(isnan(x));
    }
    int32_t large = INT32_MAX;
    TRY(reduce_scalar(comm, &large, TRGA_I32, TRGA_SUM));
    EXPECT((uint32_t)large == (uint32_t)INT32_MAX * (uint32_t)trga_comm_size(comm));
    return TRGA_OK;
}

static trga_status count_ranks(trga_comm *comm, void *user) {
    (void)user;
    int64_t count = 1;
    TRY(reduce_scalar(comm, &count, TRGA_I64, TRGA_SUM));
    EXPECT(count == trga_comm_size(comm));
    return TRGA_OK;
}

void check_barriers(const char *devices) {
    atomic_int arrivals = 0;
    assert_ok(trga_spawn(devices, NULL, count_arrivals, &arrivals));
}

void check_extremes(const char *devices) {
    assert_ok(trga_spawn(devices, NULL, reduce_extremes, NULL));
}

void check_census(const char *devices) {
    assert_ok(trga_spawn(devices, NULL, count_ranks, NULL));
}
