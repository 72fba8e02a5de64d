#include "bench_links.h"

#include <math.h>

#include "setup.h"

/* Each size is four times the one before. */
enum { SMALLEST_BYTES = 1 << 10, SIZE_COUNT = 9, FEWEST_CALLS = 3, MOST_CALLS = 100000 };

typedef struct timing {
    double seconds_each; /* to spend on a size */
    int ranks;           /* the rest is rank 0's */
    double seconds[SIZE_COUNT];
} timing;

static int64_t bytes_of(int size) {
    return (int64_t)SMALLEST_BYTES << 2 * size;
}

static trga_status time_calls(double *each, trga_comm *comm, trga_tensor *tensor, int64_t calls) {
    trga_status status = trga_barrier(comm);
    double start = seconds_now();
    for (int64_t i = 0; i < calls && status == TRGA_OK; i++) {
        status = trga_all_reduce(comm, tensor, TRGA_SUM);
    }
    *each = (seconds_now() - start) / (double)calls;
    return status;
}

/* All the ranks must make as many calls, so the slowest decides. */
static trga_status agree_on_calls(int64_t *calls, trga_comm *comm) {
    trga_tensor *tensor = NULL;
    trga_status status =
        trga_tensor_create(&tensor, trga_comm_device(comm), TRGA_I64, TRGA_SHAPE(1), calls);
    status = status == TRGA_OK ? trga_all_reduce(comm, tensor, TRGA_MIN) : status;
    status = status == TRGA_OK ? trga_tensor_read(tensor, calls, sizeof *calls) : status;
    trga_tensor_free(tensor);
    return status;
}

static trga_status time_sizes(trga_comm *comm, void *user) {
    timing *t = user;
    trga_status status = TRGA_OK;
    for (int size = 0; size < SIZE_COUNT && status == TRGA_OK; size++) {
        trga_tensor *tensor = NULL;
        double each = 1;
        status = trga_tensor_create(&tensor, trga_comm_device(comm), TRGA_F32,
                                    TRGA_SHAPE(bytes_of(size) / (int64_t)sizeof(float)), NULL);
        status = status == TRGA_OK ? time_calls(&each, comm, tensor, 2) : status;
        int64_t calls = (int64_t)fmax(FEWEST_CALLS, fmin(t->seconds_each / each, MOST_CALLS));
        status = status == TRGA_OK ? agree_on_calls(&calls, comm) : status;
        status = status == TRGA_OK ? time_calls(&each, comm, tensor, calls) : status;
        trga_tensor_free(tensor);
        if (trga_comm_rank(comm) == 0) {
            t->ranks = trga_comm_size(comm);
            t->seconds[size] = each;
        }
    }
    return status;
}

/* A ring sends each byte 2 (N - 1) / N times over every link, which is what the bus carries. */
static void report(const timing *t, const settings *flags) {
    json_t *sizes = json_array();
    if (!flags->json.integer) {
        print_result("%12s %12s %10s %10s   (%d ranks)", "size", "ms", "GB/s", "bus GB/s",
                     t->ranks);
    }
    for (int size = 0; size < SIZE_COUNT; size++) {
        double rate = (double)bytes_of(size) / t->seconds[size] / 1e9;
        double bus = rate * 2 * (t->ranks - 1) / t->ranks;
        json_array_append_new(sizes,
                              json_pack("{sI so so so}", "bytes", (json_int_t)bytes_of(size), "ms",
                                        json_figure(1e3 * t->seconds[size]), "gb_per_s",
                                        json_figure(rate), "bus_gb_per_s", json_figure(bus)));
        if (!flags->json.integer) {
            print_result("%12s %12.4f %10.3f %10.3f", text_bytes((uint64_t)bytes_of(size)),
                         1e3 * t->seconds[size], rate, bus);
        }
    }
    if (flags->json.integer) {
        print_json(
            json_pack("{ss si sO}", "workload", LINKS_WORKLOAD, "ranks", t->ranks, "sizes", sizes));
    }
    json_decref(sizes);
}

int bench_links(settings *flags) {
    const setting *const used[] = {&flags->seconds, &flags->devices,    &flags->backend,
                                   &flags->timeout, &flags->local_rank, &flags->json,
                                   &flags->config};
    int ranks = 0;
    if (!refuse_other_flags(flags, &bench_command, used, COUNT_OF(used)) ||
        !resolve_devices(&ranks, flags)) {
        return EXIT_USAGE;
    }
    if (ranks == 1) {
        print_error(LINKS_WORKLOAD
                    " needs several ranks; give --devices, or start it with a launcher");
        return EXIT_USAGE;
    }
    trga_device_options options = device_options(flags);
    timing t = {.seconds_each = flags->seconds.number / SIZE_COUNT};
    trga_status status = trga_spawn(flags->devices.text, &options, time_sizes, &t);
    if (!succeeded(status)) {
        return exit_status_of(status);
    }
    output_release();
    if (processes().rank == 0) {
        report(&t, flags);
    }
    return EXIT_DONE;
}
