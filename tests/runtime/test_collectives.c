/* The public collectives against closed forms, on teams of several sizes. */
#include <math.h>
#include <string.h>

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

static void check_on_all_teams(check_fn check) {
    static const char *const teams[] = {"cpu", "cpu:0-1", "reference:5,1,3", "4", "cpu:1-7"};
    for (int i = 0; i < COUNT_OF(teams); i++) {
        assert_ok(trga_spawn(teams[i], NULL, check_all_sizes, (void *)&check));
    }
}

static trga_status broadcast(fixture *f) {
    TRY(trga_broadcast(f->comm, f->whole, f->root));
    return expect_line(f->whole, f->root, 10);
}

TEST(broadcast_gives_every_rank_the_roots_tensor) {
    check_on_all_teams(broadcast);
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

TEST(all_reduce_and_reduce_scatter_combine_all_the_ranks) {
    check_on_all_teams(sum);
    check_on_all_teams(maximum);
    check_on_all_teams(minimum);
}

static trga_status scatter(fixture *f) {
    TRY(trga_scatter(f->comm, f->part, f->rank == f->root ? f->whole : NULL, f->root));
    return expect_line(f->part, 10 * f->part_start + f->root, 10);
}

TEST(scatter_deals_out_the_roots_rows) {
    check_on_all_teams(scatter);
}

static trga_status gather(fixture *f) {
    TRY(trga_gather(f->comm, f->whole, f->part, f->root));
    return f->rank == f->root ? expect_all_parts(f) : expect_line(f->whole, f->rank, 10);
}

TEST(gather_joins_the_parts_on_the_root_alone) {
    check_on_all_teams(gather);
}

static trga_status all_gather(fixture *f) {
    TRY(trga_all_gather(f->comm, f->whole, f->part));
    return expect_all_parts(f);
}

TEST(all_gather_joins_the_parts_on_every_rank) {
    check_on_all_teams(all_gather);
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

TEST(send_and_receive_pass_a_tensor_along) {
    check_on_all_teams(relay);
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

TEST(nobody_passes_a_barrier_before_everybody_has_reached_it) {
    static const char *const teams[] = {"1", "2", "3", "4", "7"};
    for (int i = 0; i < COUNT_OF(teams); i++) {
        atomic_int arrivals = 0;
        assert_ok(trga_spawn(teams[i], NULL, count_arrivals, &arrivals));
    }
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
    for (int i = 0; i < 6; i++) {
        float x = trga_comm_rank(comm) == i / 2 ? NAN : 1;
        TRY(reduce_scalar(comm, &x, TRGA_F32, i % 2 == 0 ? TRGA_MAX : TRGA_MIN));
        EXPECT(isnan(x));
    }
    int32_t large = INT32_MAX;
    TRY(reduce_scalar(comm, &large, TRGA_I32, TRGA_SUM));
    EXPECT(large == INT32_MAX - 2);
    return TRGA_OK;
}

TEST(a_nan_wins_from_any_rank_and_integer_sums_wrap) {
    assert_ok(trga_spawn("3", NULL, reduce_extremes, NULL));
}

static trga_status count_ranks(trga_comm *comm, void *user) {
    (void)user;
    int64_t count = 1;
    TRY(reduce_scalar(comm, &count, TRGA_I64, TRGA_SUM));
    EXPECT(count == TRGA_MAX_DEVICES);
    return TRGA_OK;
}

TEST(the_largest_team_works) {
    assert_ok(trga_spawn("cpu:0-255", NULL, count_ranks, NULL));
}

#define EXPECT_REFUSAL(call, status, words)                                                        \
    EXPECT((call) == (status) && strstr(trga_error_message(), words) != NULL)

enum { ELSEWHERE, BYTES, SCALAR, MATRIX, BAD_CALL_TENSORS };

static trga_status make_bad_calls(trga_comm *comm, void *user) {
    trga_tensor **t = user;
    if (trga_comm_rank(comm) == 1) {
        EXPECT_REFUSAL(trga_all_reduce(comm, t[ELSEWHERE], TRGA_SUM), TRGA_ERROR_DEVICE,
                       "trga_all_reduce: `tensor` is on cpu:0, but rank 1 is on cpu:1");
        EXPECT_REFUSAL(trga_all_gather(comm, t[ELSEWHERE], t[MATRIX]), TRGA_ERROR_DEVICE,
                       "`whole` is on cpu:0");
        EXPECT_REFUSAL(trga_all_reduce(comm, t[BYTES], TRGA_SUM), TRGA_ERROR_UNSUPPORTED, "U8");
        EXPECT_REFUSAL(trga_all_reduce(comm, t[MATRIX], (trga_reduction)3), TRGA_ERROR_INVALID,
                       "3 is not a reduction");
        EXPECT_REFUSAL(trga_broadcast(comm, t[MATRIX], 2), TRGA_ERROR_INVALID, "no rank 2");
        EXPECT_REFUSAL(trga_receive(comm, t[MATRIX], -1), TRGA_ERROR_INVALID, "no rank -1");
        EXPECT_REFUSAL(trga_send(comm, t[MATRIX], 1), TRGA_ERROR_INVALID, "names itself");
        EXPECT_REFUSAL(trga_scatter(comm, t[MATRIX], NULL, 1), TRGA_ERROR_INVALID,
                       "`whole` is NULL");
        EXPECT_REFUSAL(trga_scatter(comm, t[SCALAR], NULL, 0), TRGA_ERROR_INVALID, "scalar");
        EXPECT_REFUSAL(trga_all_gather(comm, t[SCALAR], t[MATRIX]), TRGA_ERROR_INVALID, "scalar");
        EXPECT_REFUSAL(trga_all_gather(comm, t[MATRIX], t[MATRIX]), TRGA_ERROR_INVALID,
                       "the part of F32 [5, 2] for rank 1 of 2 is F32 [2, 2]");
        EXPECT_REFUSAL(trga_barrier(NULL), TRGA_ERROR_INVALID, "`comm` is NULL");
    }
    return trga_barrier(comm);
}

TEST(bad_arguments_are_refused_before_other_ranks_are_involved) {
    trga_tensor *t[BAD_CALL_TENSORS];
    assert_ok(trga_tensor_create(&t[ELSEWHERE], "cpu:0", TRGA_F32, TRGA_SHAPE(2), NULL));
    assert_ok(trga_tensor_create(&t[BYTES], "cpu:1", TRGA_U8, TRGA_SHAPE(2), NULL));
    assert_ok(trga_tensor_create(&t[SCALAR], "cpu:1", TRGA_F32, TRGA_SCALAR, NULL));
    assert_ok(trga_tensor_create(&t[MATRIX], "cpu:1", TRGA_F32, TRGA_SHAPE(5, 2), NULL));
    assert_ok(trga_spawn("2", NULL, make_bad_calls, (void *)t));
    for (int i = 0; i < BAD_CALL_TENSORS; i++) {
        trga_tensor_free(t[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(broadcast_gives_every_rank_the_roots_tensor),
        cmocka_unit_test(all_reduce_and_reduce_scatter_combine_all_the_ranks),
        cmocka_unit_test(scatter_deals_out_the_roots_rows),
        cmocka_unit_test(gather_joins_the_parts_on_the_root_alone),
        cmocka_unit_test(all_gather_joins_the_parts_on_every_rank),
        cmocka_unit_test(send_and_receive_pass_a_tensor_along),
        cmocka_unit_test(nobody_passes_a_barrier_before_everybody_has_reached_it),
        cmocka_unit_test(a_nan_wins_from_any_rank_and_integer_sums_wrap),
        cmocka_unit_test(the_largest_team_works),
        cmocka_unit_test(bad_arguments_are_refused_before_other_ranks_are_involved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
