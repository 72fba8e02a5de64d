/* Runs code of its own on three devices, which together turn counts into percentages: the counts
 * are scattered, their total is all-reduced, and the results are gathered. */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

enum { COUNT = 8, ROOT = 0 };

/* A rank that fails just returns. The others' calls then fail too, with a message that names it. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        trga_status status_ = (call);                                                              \
        if (status_ != TRGA_OK) {                                                                  \
            return status_;                                                                        \
        }                                                                                          \
    } while (0)

static trga_status to_percentages(trga_comm *comm, trga_tensor *whole, trga_tensor *part,
                                  trga_tensor *total) {
    int64_t rows = trga_tensor_shape(part).dims[0];
    float values[COUNT];
    TRY(trga_scatter(comm, part, whole, ROOT));
    TRY(trga_tensor_read(part, values, trga_tensor_bytes(part)));

    float sum = 0;
    for (int64_t i = 0; i < rows; i++) {
        sum += values[i];
    }
    TRY(trga_tensor_write(total, &sum, sizeof sum));
    TRY(trga_all_reduce(comm, total, TRGA_SUM));
    TRY(trga_tensor_read(total, &sum, sizeof sum));

    for (int64_t i = 0; i < rows; i++) {
        values[i] = 100 * values[i] / sum;
    }
    TRY(trga_tensor_write(part, values, trga_tensor_bytes(part)));
    return trga_gather(comm, whole, part, ROOT);
}

/* Every rank runs this, on its own thread and with tensors on its own device. */
static trga_status run_rank(trga_comm *comm, void *counts) {
    const char *device = trga_comm_device(comm);
    int64_t rows = trga_comm_rows(comm, COUNT); /* 3, 3 and 2 */
    trga_tensor *part = NULL;
    trga_tensor *total = NULL;
    trga_status status = trga_tensor_create(&part, device, TRGA_F32, TRGA_SHAPE(rows), NULL);
    if (status == TRGA_OK) {
        status = trga_tensor_create(&total, device, TRGA_F32, TRGA_SCALAR, NULL);
    }
    if (status == TRGA_OK) {
        status = to_percentages(comm, trga_comm_rank(comm) == ROOT ? counts : NULL, part, total);
    }
    trga_tensor_free(total);
    trga_tensor_free(part);
    return status;
}

/* Rank 1 never comes to the barrier. Elsewhere that is a hang; here it is an error. */
static trga_status skip_a_barrier(trga_comm *comm, void *unused) {
    (void)unused;
    return trga_comm_rank(comm) == 1 ? TRGA_OK : trga_barrier(comm);
}

int main(void) {
    float values[COUNT] = {2, 4, 6, 8, 20, 30, 50, 80};
    trga_tensor *counts = NULL;
    if (trga_tensor_create(&counts, "cpu:0", TRGA_F32, TRGA_SHAPE(COUNT), values) != TRGA_OK ||
        trga_spawn("cpu:0-2", NULL, run_rank, counts) != TRGA_OK ||
        trga_tensor_read(counts, values, sizeof values) != TRGA_OK) {
        (void)fprintf(stderr, "collectives: %s\n", trga_error_message());
        return EXIT_FAILURE;
    }
    trga_tensor_free(counts);
    for (int i = 0; i < COUNT; i++) {
        printf("%g%%%s", values[i], i + 1 < COUNT ? " " : "\n");
    }

    if (trga_spawn("cpu:0-1", NULL, skip_a_barrier, NULL) == TRGA_ERROR_RANK) {
        printf("%s\n", trga_error_message());
    }
    return EXIT_SUCCESS;
}
