/* Fibers, for the threads of a block that have to wait for each other. */
#ifndef TRIGA_TESTS_CUDA_SIM_FIBER_H
#define TRIGA_TESTS_CUDA_SIM_FIBER_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_FIBERS = 1024, FIBER_STACK_BYTES = 256 << 10 };

extern char *fiber_stacks;

static inline bool on_fiber_stack(const void *address) {
    return (uintptr_t)address - (uintptr_t)fiber_stacks <
           (uintptr_t)MOST_FIBERS * FIBER_STACK_BYTES;
}

/* Runs a fiber until it yields. Its first run calls `body`, which never returns. */
void fiber_resume(int index, void (*body)(void));
void fiber_yield(void);

#endif
