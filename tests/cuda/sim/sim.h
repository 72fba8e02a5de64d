/* Simulated GPUs: what the doubles of NVIDIA's libraries, and the tests of them, build on.
 *
 * Work is queued when a library is called, and runs only when the host waits for it, on the thread
 * that waits, one piece at a time under one lock. Device memory is out of the host's reach except
 * to running work that has declared its use. Whatever CUDA forbids, or leaves undefined, is a
 * violation: the process prints it and exits with SIM_VIOLATED. */
#ifndef TRIGA_TESTS_CUDA_SIM_SIM_H
#define TRIGA_TESTS_CUDA_SIM_SIM_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cuda/sim/control.h"

__attribute__((noreturn, format(printf, 1, 2))) void sim_violation(const char *format, ...);

/* The lock under which work runs, for state that a double shares with its work. It is recursive.
 * Giving it up has blocked work tried again. */
void sim_lock(void);
void sim_unlock(void);

/* The calling thread's current device, and its compute capability, such as 90. */
int sim_device(void);
int sim_capability(int device);

/* A violation if this thread is capturing a stream: for calls that allocate or wait. */
void sim_forbid_in_capture(const char *call);

/* ---- Queueing ----
 *
 * The stream must be of the current device. `arguments` are copied byte for byte, and in a captured
 * graph they outlive the call, so they should not point to descriptors. `name` is a literal. */

void sim_enqueue(cudaStream_t queue, const char *name, void (*run)(const void *arguments),
                 const void *arguments, size_t size);

/* Work that depends on something outside its stream, as a collective does on its other ranks. Once
 * the stream has reached it, `attempt` is called again and again until it returns true, and the
 * stream goes no further till then. `first` marks the first call of each run or replay, and each of
 * those has its own copy of the arguments, to keep notes in.
 *
 * So a rank posts its input when `first`, and takes its result when all have posted, or gives up
 * once it has been aborted. */
void sim_enqueue_blocking(cudaStream_t queue, const char *name,
                          bool (*attempt)(void *arguments, bool first), const void *arguments,
                          size_t size);

/* Whether a graph still exists that has such work whose arguments begin with this pointer. */
bool sim_graphs_hold(const void *owner);

/* Runs all the work that can run, as an abort must before it frees what blocked work refers to. */
void sim_advance(void);

/* ---- Within running work ----
 *
 * These return `memory`, which may then be used until the work's function returns. It is a
 * violation unless the range is in one allocation of the work's device, or is pinned, and every
 * other stream's conflicting use of it is ordered before this one. Empty ranges always pass. */

const void *sim_read(const void *memory, size_t bytes);
void *sim_write(void *memory, size_t bytes);

#endif
