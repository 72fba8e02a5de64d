#include "cuda/sim/fiber.h"

#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "cuda/sim/memory.h"

#ifdef SIM_ASAN
#include <sanitizer/common_interface_defs.h>
#define LEAVING(fake, bottom, bytes) __sanitizer_start_switch_fiber(fake, bottom, bytes)
#define ARRIVED(fake, bottom, bytes) __sanitizer_finish_switch_fiber(fake, bottom, bytes)
#else
#define LEAVING(fake, bottom, bytes) ((void)(fake), (void)(bottom), (void)(bytes))
#define ARRIVED LEAVING
#endif

enum { GUARD_BYTES = 64 << 10 };

#ifdef __x86_64__

/* swapcontext would make a system call each time, for the signal mask. */
typedef struct context {
    void *stack; /* on which are the registers that a call keeps, and where to go on */
} context;

__attribute__((visibility("hidden"))) void switch_context(context *from, context *to);
__asm__(".pushsection .text\n"
        ".globl switch_context\n"
        ".hidden switch_context\n"
        "switch_context:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "ret\n"
        ".popsection");

static void make_context(context *made, char *stack, size_t bytes, void (*entry)(void)) {
    char *returns_to = stack + bytes - 2 * sizeof(void *);
    memcpy(returns_to, &entry, sizeof entry);
    made->stack = returns_to - 6 * sizeof(void *);
}

#else

typedef ucontext_t context;

static void switch_context(context *from, context *to) {
    (void)swapcontext(from, to);
}

static void make_context(context *made, char *stack, size_t bytes, void (*entry)(void)) {
    (void)getcontext(made);
    made->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(made, entry, 0);
}

#endif

char *fiber_stacks;

static context fibers[MOST_FIBERS];
static bool started[MOST_FIBERS];
static int current;
static void (*first_body)(void);

static context scheduler;
static const void *scheduler_stack;
static size_t scheduler_bytes;

static void enter(void) {
    ARRIVED(NULL, &scheduler_stack, &scheduler_bytes);
    first_body();
}

void fiber_resume(int index, void (*body)(void)) {
    if (fiber_stacks == NULL) {
        fiber_stacks = reserve_pages((size_t)MOST_FIBERS * FIBER_STACK_BYTES, PROT_NONE);
    }
    char *stack = fiber_stacks + (size_t)index * FIBER_STACK_BYTES + GUARD_BYTES;
    size_t bytes = FIBER_STACK_BYTES - GUARD_BYTES;
    if (!started[index]) {
        started[index] = true;
        first_body = body;
        (void)mprotect(stack, bytes, PROT_READ | PROT_WRITE);
        /* Staggered, or their tops would all fall in a few sets of the cache. */
        make_context(&fibers[index], stack, bytes - (size_t)(index % 97) * 576, enter);
    }
    current = index;
    void *fake_stack = NULL;
    LEAVING(&fake_stack, stack, bytes);
    switch_context(&scheduler, &fibers[index]);
    ARRIVED(fake_stack, NULL, NULL);
}

void fiber_yield(void) {
    void *fake_stack = NULL;
    LEAVING(&fake_stack, scheduler_stack, scheduler_bytes);
    switch_context(&fibers[current], &scheduler);
    ARRIVED(fake_stack, &scheduler_stack, &scheduler_bytes);
}
