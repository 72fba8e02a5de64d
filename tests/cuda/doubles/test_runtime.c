/* The runtime's double and the SIMT shim catch planted faults, and pass the same code without them.
 */
#include <math.h>
#include <string.h>

#include "cuda/doubles/planted.h"
#include "cuda/sim/machine.h"
#include "support/gpus.h"

enum { COUNT = PLANTED_THREADS, BYTES = COUNT * sizeof(float) };

/* ASan ends the process in its own words, and nothing follows a kernel's uses of memory there. */
#ifdef SIM_ASAN
enum { TRACED = false };
#else
enum { TRACED = true };
#endif

#define assert_cuda(call) assert_int_equal(call, cudaSuccess)

static cudaStream_t queue, other;
static cudaEvent_t event;
static float *pinned, *x, *y; /* the first two hold 0, 1, 2... */
static float result[COUNT];

static int set_up(void **state) {
    (void)state;
    assert_cuda(cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking));
    assert_cuda(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    assert_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    assert_cuda(cudaMallocHost((void **)&pinned, BYTES));
    assert_cuda(cudaMalloc((void **)&x, BYTES));
    assert_cuda(cudaMalloc((void **)&y, BYTES));
    for (int i = 0; i < COUNT; i++) {
        pinned[i] = (float)i;
    }
    return cudaMemcpy(x, pinned, BYTES, cudaMemcpyHostToDevice) != cudaSuccess;
}

static int tear_down(void **state) {
    (void)state;
    return cudaFree(x) || cudaFree(y) || cudaFreeHost(pinned) || cudaEventDestroy(event) ||
           cudaStreamDestroy(queue) || cudaStreamDestroy(other) || sim_count().live_objects != 0;
}

static void start(planted_kind kind, const float *from, float *to, cudaStream_t s) {
    assert_cuda(planted_launch(&(planted_job){kind, from, to, 1}, s));
}

static void read_y(void) {
    assert_cuda(cudaMemcpyAsync(result, y, BYTES, cudaMemcpyDeviceToHost, queue));
}

static void run(planted_kind kind, const float *from) {
    start(kind, from, y, queue);
    read_y();
}

static void follow(cudaStream_t later, cudaStream_t earlier) {
    assert_cuda(cudaEventRecord(event, earlier));
    assert_cuda(cudaStreamWaitEvent(later, event, 0));
}

/* ---- Order ---- */

static void upload_beside(bool waits, bool by_kernel) {
    pinned[5] = -1;
    assert_cuda(cudaMemcpyAsync(x, pinned, BYTES, cudaMemcpyHostToDevice, other));
    if (waits) {
        follow(queue, other);
    }
    if (by_kernel) {
        start(PLANTED_COPY, x, y, queue);
    } else {
        assert_cuda(cudaMemcpyAsync(y, x, BYTES, cudaMemcpyDeviceToDevice, queue));
    }
    read_y();
}

static void copy_without_waiting(void) {
    upload_beside(false, false);
}

static void launch_without_waiting(void) {
    upload_beside(false, true);
}

TEST(a_missing_event_wait_is_caught) {
    assert_violation(copy_without_waiting, "missing stream dependency");
    if (TRACED) {
        assert_violation(launch_without_waiting, "missing stream dependency");
    }
    upload_beside(true, true);
    assert_true(result[5] == -1);
}

static void change_pinned_early(void) {
    assert_cuda(cudaMemcpyAsync(y, pinned, BYTES, cudaMemcpyHostToDevice, queue));
    pinned[0] = 9;
    read_y();
}

TEST(work_runs_only_when_the_host_waits) {
    assert_violation(change_pinned_early, "pinned memory was changed");
    assert_cuda(cudaMemsetAsync(y, 0, BYTES, queue));
    assert_cuda(cudaMemcpyAsync(pinned, y, BYTES, cudaMemcpyDeviceToHost, queue));
    assert_true(pinned[7] == 7);
    assert_cuda(cudaStreamSynchronize(queue));
    assert_true(pinned[7] == 0);
}

/* ---- Memory ---- */

static void read_on_the_host(void) {
    run(PLANTED_COPY, x);
    result[0] = *(volatile float *)y;
}

TEST(a_host_read_of_device_memory_is_caught) {
    assert_violation(read_on_the_host, "the host touched device memory");
}

static void use_another_device(void) {
    float *foreign = NULL;
    assert_cuda(cudaSetDevice(1));
    assert_cuda(cudaMalloc((void **)&foreign, BYTES));
    assert_cuda(cudaSetDevice(0));
    run(PLANTED_COPY, foreign);
}

static void launch_on_another_device(void) {
    assert_cuda(cudaSetDevice(1));
    run(PLANTED_COPY, x);
}

TEST(another_devices_memory_or_stream_is_caught) {
    assert_violation(use_another_device, TRACED ? "memory of another device" : "not its device's");
    assert_violation(launch_on_another_device, "while device 1 is current");
}

static void overrun(void) {
    run(PLANTED_COPY, x + 1);
}

static void misalign(void) {
    run(PLANTED_VECTOR_COPY, x + 1);
}

static void use_pageable_memory(void) {
    run(PLANTED_COPY, result);
}

TEST(a_kernels_bad_addresses_are_caught) {
    assert_exits(overrun, TRACED ? SIM_VIOLATED : 1, TRACED ? "out of bounds" : "AddressSanitizer");
    assert_exits(misalign, TRACED ? SIM_VIOLATED : 1, "misaligned");
    if (TRACED) {
        assert_violation(use_pageable_memory, "not device memory");
    }
    run(PLANTED_VECTOR_COPY, x);
    assert_memory_equal(result, pinned, BYTES);
}

TEST(new_memory_is_nan_and_limited) {
    read_y();
    assert_true(isnan(result[0]) && isnan(result[COUNT - 1]));
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    void *more = NULL;
    assert_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    assert_int_equal(total_bytes - free_bytes, 2 * BYTES);
    assert_int_equal(cudaMalloc(&more, free_bytes + 1), cudaErrorMemoryAllocation);
}

/* ---- Capture ---- */

static void begin_capture(void) {
    assert_cuda(cudaStreamBeginCapture(queue, cudaStreamCaptureModeThreadLocal));
}

static void wait_in_capture(void) {
    begin_capture();
    (void)cudaStreamSynchronize(queue);
}

static void allocate_in_capture(void) {
    begin_capture();
    (void)cudaMalloc((void **)&y, BYTES);
}

static void download_in_capture(void) {
    begin_capture();
    read_y();
}

TEST(what_a_capture_forbids_is_caught) {
    assert_violation(wait_in_capture, "cudaStreamSynchronize during a capture");
    assert_violation(allocate_in_capture, "cudaMalloc during a capture");
    assert_violation(download_in_capture, "pageable memory during a capture");

    cudaGraph_t captured = NULL;
    begin_capture();
    follow(other, queue);
    start(PLANTED_COPY, x, y, other);
    assert_int_equal(cudaStreamEndCapture(queue, &captured), cudaErrorStreamCaptureUnjoined);
}

/* Mirrors x in place, by way of y and a second stream. */
static void replay_branches(bool ordered, int times) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t ready = NULL;
    begin_capture();
    follow(other, queue);
    start(PLANTED_MIRROR, x, y, queue);
    if (ordered) {
        follow(other, queue);
    }
    assert_cuda(cudaMemcpyAsync(x, y, BYTES, cudaMemcpyDeviceToDevice, other));
    follow(queue, other);
    assert_cuda(cudaStreamEndCapture(queue, &captured));
    assert_cuda(cudaGraphInstantiateWithFlags(&ready, captured, 0));
    assert_cuda(cudaGraphDestroy(captured));
    for (int i = 0; i < times; i++) {
        assert_cuda(cudaGraphLaunch(ready, queue));
    }
    assert_cuda(cudaGraphExecDestroy(ready));
    run(PLANTED_COPY, x);
}

static void replay_without_an_edge(void) {
    replay_branches(false, 1);
}

TEST(a_graph_replays_its_work_in_the_order_of_its_edges) {
    replay_branches(true, 0);
    assert_true(result[0] == 0);
    replay_branches(true, 3);
    assert_true(result[0] == COUNT - 1);
    if (TRACED) {
        assert_violation(replay_without_an_edge, "missing stream dependency");
    }
}

/* ---- Threads ---- */

static planted_kind fault;

static void run_fault(void) {
    run(fault, x);
}

static void launch_too_much(void) {
    (void)planted_launch(&(planted_job){PLANTED_COPY, x, y, 65536}, queue);
}

TEST(divergence_and_launch_limits_are_caught) {
    fault = PLANTED_EARLY_EXIT;
    assert_violation(run_fault, "only 32 of the 64 threads");
    fault = PLANTED_TWO_BARRIERS;
    assert_violation(run_fault, "wait at lines");
    fault = PLANTED_LONELY_SHUFFLE;
    assert_violation(run_fault, "divergent warp");
    assert_violation(launch_too_much, "launch limits");
}

TEST(shared_memory_starts_as_nan_and_races_are_caught) {
    if (!TRACED) {
        skip();
    }
    run(PLANTED_MIRROR, x);
    assert_true(result[0] == COUNT - 1 && result[COUNT - 1] == 0);
    run(PLANTED_STALE_MIRROR, x);
    assert_true(isnan(result[0]) && result[COUNT - 1] == 0);
    fault = PLANTED_RACY_MIRROR;
    assert_violation(run_fault, "shared memory race");
}

TEST(threads_exchange_values) {
    run(PLANTED_SUMS, x);
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal((int)result[i], COUNT * (COUNT - 1) / 2 + i + (i % 8 != 7));
    }
}

#define ON_A_GPU(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_A_GPU(a_missing_event_wait_is_caught),
        ON_A_GPU(work_runs_only_when_the_host_waits),
        ON_A_GPU(a_host_read_of_device_memory_is_caught),
        ON_A_GPU(another_devices_memory_or_stream_is_caught),
        ON_A_GPU(a_kernels_bad_addresses_are_caught),
        ON_A_GPU(new_memory_is_nan_and_limited),
        ON_A_GPU(what_a_capture_forbids_is_caught),
        ON_A_GPU(a_graph_replays_its_work_in_the_order_of_its_edges),
        ON_A_GPU(divergence_and_launch_limits_are_caught),
        ON_A_GPU(shared_memory_starts_as_nan_and_races_are_caught),
        ON_A_GPU(threads_exchange_values),
    };
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
