/* Runs a kernel's blocks one after another, and a block's threads on fibers. A fiber goes on to the
 * next thread whenever one ends, so a kernel without barriers needs only one. */
#include "cuda/sim/simt.h"

#include <stdalign.h>
#include <string.h>

#include "cuda/sim/fiber.h"
#include "cuda/sim/trace.h"
#include "cuda/sim/work.h"

enum { MOST_THREADS = MOST_FIBERS, MOST_WARPS = MOST_THREADS / SIMT_WARP };

/* A kernel sees these as constants, which to each of its threads they are. */
uint3 threadIdx, blockIdx, blockDim, gridDim;
unsigned simt_lane;

typedef struct launch {
    simt_kernel kernel;
    uint3 grid, block;
    bool backwards;
    char argument[SIMT_MOST_ARGUMENT_BYTES];
} launch;

typedef struct thread {
    uint3 index;
    int fiber;
    simt_meeting kind;
    unsigned mask;
    int source;
    uint64_t value, result;
} thread;

static struct {
    const launch *launch;
    int size;
    int started;
    int fiber; /* that is running */
    thread threads[MOST_THREADS];
    unsigned alive[MOST_WARPS], meeting[MOST_WARPS]; /* sets of lanes */
    int at_barrier, barrier_place, votes, result;
} block;

static void become(int number) {
    threadIdx = block.threads[number].index;
    simt_lane = (unsigned)number % SIMT_WARP;
    traced_thread = number;
}

static void run_threads(void) {
    alignas(64) char argument[SIMT_MOST_ARGUMENT_BYTES]; /* here, its reads are not followed */
    for (;; fiber_yield()) {
        const launch *l = block.launch;
        memcpy(argument, l->argument, l->kernel.argument_bytes);
        while (block.started < block.size) {
            int number = block.started++;
            block.threads[number].fiber = block.fiber;
            become(number);
            l->kernel.call(l->kernel.function, argument);
            block.alive[number / SIMT_WARP] &= ~(1U << number % SIMT_WARP);
        }
    }
}

static void resume(int number) {
    become(number);
    fiber_resume(block.threads[number].fiber, run_threads);
}

int simt_barrier(int place, int vote) {
    if (block.at_barrier++ > 0 && place != block.barrier_place) {
        sim_violation("divergent barrier: threads of %s wait at lines %d and %d", running_name(),
                      block.barrier_place, place);
    }
    block.barrier_place = place;
    block.votes += vote != 0;
    fiber_yield();
    return block.result;
}

uint64_t simt_meet(simt_meeting kind, unsigned mask, uint64_t value, int source) {
    thread *own = &block.threads[traced_thread];
    if ((mask >> simt_lane & 1) == 0) {
        sim_violation("lane %u of %s is not in its own mask", simt_lane, running_name());
    }
    own->kind = kind;
    own->mask = mask;
    own->value = value;
    own->source = source;
    block.meeting[traced_thread / SIMT_WARP] |= 1U << simt_lane;
    fiber_yield();
    return own->result;
}

/* Takes the lowest lane out of a set. */
static unsigned take_lane(unsigned *set) {
    unsigned lane = (unsigned)__builtin_ctz(*set);
    *set &= *set - 1;
    return lane;
}

/* The lanes of `first`'s meeting, once all that are alive have come to it; or none. */
static unsigned attendance(int warp, unsigned first) {
    const thread *lanes = &block.threads[warp * SIMT_WARP];
    unsigned expected = lanes[first].mask & block.alive[warp];
    if ((expected & ~block.meeting[warp]) != 0) {
        return 0;
    }
    for (unsigned left = expected; left != 0;) {
        unsigned lane = take_lane(&left);
        if (lanes[lane].mask != lanes[first].mask || lanes[lane].kind != lanes[first].kind) {
            return 0;
        }
    }
    return expected;
}

static void hold_meeting(int warp, unsigned present) {
    thread *lanes = &block.threads[warp * SIMT_WARP];
    simt_meeting kind = lanes[__builtin_ctz(present)].kind;
    unsigned ballot = 0;
    for (unsigned left = kind == SIMT_BALLOT ? present : 0; left != 0;) {
        unsigned lane = take_lane(&left);
        ballot |= (unsigned)(lanes[lane].value != 0) << lane;
    }
    for (unsigned left = present; left != 0;) {
        unsigned lane = take_lane(&left);
        int source = lanes[lane].source;
        lanes[lane].result = kind != SIMT_SHUFFLE           ? ballot
                             : (present >> source & 1) != 0 ? lanes[source].value
                                                            : UINT64_MAX;
    }
    if (kind == SIMT_SYNC) {
        trace_warp_barrier(warp);
    }
    block.meeting[warp] &= ~present;
    for (unsigned left = present; left != 0;) {
        unsigned lane = take_lane(&left);
        resume(warp * SIMT_WARP + (int)lane);
    }
}

/* Until each of its threads has ended or is at the block's barrier. */
static void run_warp(int warp) {
    while (block.meeting[warp] != 0) {
        unsigned present = 0;
        for (unsigned left = block.meeting[warp]; left != 0 && present == 0;) {
            present = attendance(warp, take_lane(&left));
        }
        if (present == 0) {
            sim_violation("divergent warp: lanes %08x of %s wait for lanes that do not come",
                          block.meeting[warp], running_name());
        }
        hold_meeting(warp, present);
    }
}

static void run_block(void) {
    int warps = (block.size + SIMT_WARP - 1) / SIMT_WARP;
    for (int warp = 0; warp < warps; warp++) {
        int lanes = block.size - warp * SIMT_WARP;
        block.alive[warp] = lanes < SIMT_WARP ? (1U << lanes) - 1 : ~0U;
    }
    trace_block_begin();
    for (block.started = block.fiber = 0; block.started < block.size; block.fiber++) {
        fiber_resume(block.fiber, run_threads);
    }
    for (;;) {
        for (int warp = 0; warp < warps; warp++) {
            run_warp(warp);
        }
        if (block.at_barrier == 0) {
            return;
        }
        if (block.at_barrier != block.size) {
            sim_violation("divergent barrier: only %d of the %d threads of %s reach line %d",
                          block.at_barrier, block.size, running_name(), block.barrier_place);
        }
        block.result = block.votes;
        block.at_barrier = block.votes = 0;
        trace_block_barrier();
        for (int number = 0; number < block.size; number++) {
            resume(number);
        }
    }
}

static uint64_t volume(uint3 size) {
    return (uint64_t)size.x * size.y * size.z;
}

static uint3 position(uint64_t number, uint3 size) {
    return (uint3){(unsigned)(number % size.x), (unsigned)(number / size.x % size.y),
                   (unsigned)(number / size.x / size.y)};
}

static void run_grid(const void *arguments) {
    const launch *l = arguments;
    block.launch = l;
    block.size = (int)volume(l->block);
    gridDim = l->grid;
    if (memcmp(&blockDim, &l->block, sizeof blockDim) != 0) {
        blockDim = l->block;
        for (int number = 0; number < block.size; number++) {
            block.threads[number].index = position((uint64_t)number, blockDim);
        }
    }
    trace_kernel_begin();
    for (uint64_t i = 0, count = volume(gridDim); i < count; i++) {
        blockIdx = position(l->backwards ? count - 1 - i : i, gridDim);
        run_block();
    }
    trace_kernel_end();
}

/* Every other launch takes its blocks backwards, since a GPU promises no order. */
cudaError_t simt_launch(const simt_kernel *kernel, const uint3 *grid, const uint3 *threads,
                        const void *argument, size_t shared_bytes, cudaStream_t queue) {
    static _Thread_local bool backwards;
    if (volume(*grid) == 0 || grid->x > INT32_MAX || grid->y > 65535 || grid->z > 65535 ||
        volume(*threads) == 0 || volume(*threads) > MOST_THREADS || threads->z > 64) {
        sim_violation("launch limits: %s has a grid of %u x %u x %u and blocks of %u x %u x %u",
                      kernel->name, grid->x, grid->y, grid->z, threads->x, threads->y, threads->z);
    }
    if (shared_bytes != 0) {
        sim_violation("%s asks for dynamic shared memory, which is not simulated", kernel->name);
    }
    backwards = !backwards;
    launch l = {*kernel, *grid, *threads, backwards, {0}};
    memcpy(l.argument, argument, kernel->argument_bytes);
    sim_enqueue(queue, kernel->name, run_grid, &l,
                offsetof(launch, argument) + kernel->argument_bytes);
    return cudaSuccess;
}
