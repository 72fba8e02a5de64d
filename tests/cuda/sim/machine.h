/* What the parts of the runtime's double share. All of it is used under the lock. */
#ifndef TRIGA_TESTS_CUDA_SIM_MACHINE_H
#define TRIGA_TESTS_CUDA_SIM_MACHINE_H

#include "cuda/sim/sim.h"

#if defined(__SANITIZE_ADDRESS__)
#define SIM_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SIM_ASAN 1
#endif
#endif

enum { MOST_GPUS = 8, PINNED = MOST_GPUS /* stands for a device, as the owner of memory */ };

typedef struct sim_gpu {
    int number; /* in the machine, whatever is visible */
    int capability;
    int multiprocessors;
    size_t total_bytes;
    size_t used_bytes;
    bool reaches[MOST_GPUS]; /* peers whose memory its kernels may use */
} sim_gpu;

extern sim_gpu visible_gpus[MOST_GPUS];
extern sim_counts counted;

static inline void leave_scope(const int *unused) {
    (void)unused;
    sim_unlock();
}

/* Holds the lock to the end of the block. */
#define LOCKED __attribute__((cleanup(leave_scope), unused)) const int locked = (sim_lock(), 0)

/* Gives up the lock until another thread has had it; false if none does in that time. */
bool sleep_until_news(int seconds);
void announce_news(void);

/* Returns `error`, and keeps it for cudaGetLastError. */
cudaError_t failed(cudaError_t error);

/* cudaSuccess if there is a GPU to use. */
cudaError_t start_runtime(void);

/* Zeroed, and never NULL. */
void *must_allocate(size_t bytes);

/* Makes room in an array for one more item than `count`, and returns it. */
void *with_room(void *items, size_t *capacity, size_t count, size_t size);

#endif
