#define _GNU_SOURCE
#include "cuda/sim/trace.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/sim/fiber.h"
#include "cuda/sim/memory.h"
#include "cuda/sim/simt.h"
#include "cuda/sim/work.h"

int traced_thread;

/* Time moves on at each barrier. */
static uint64_t now, block_began, block_met, warp_met[MOST_FIBERS / SIMT_WARP];

void trace_block_begin(void) {
    block_began = block_met = ++now;
}

void trace_block_barrier(void) {
    block_met = ++now;
}

void trace_warp_barrier(int warp) {
    warp_met[warp] = ++now;
}

#ifdef SIM_ASAN

void trace_kernel_begin(void) {
    memory_open_device(running_device());
}

void trace_kernel_end(void) {
}

void simt_atomic(void *address, size_t bytes) {
    (void)address;
    (void)bytes;
}

#else

enum { WORD = 4, PAGE = 4096, READ = 1, WRITTEN = 2 };

/* ---- Device memory ---- */

static uint8_t *marks;      /* READ and WRITTEN, for each word of the region */
static uint8_t *page_marks; /* whether a page has any */
static size_t *pages, page_count, page_capacity;

__attribute__((noinline)) static void enter_page(const char *address) {
    allocation *a = allocation_near(address);
    if (a == NULL) {
        sim_violation("%s is out of bounds at %p", running_name(), (const void *)address);
    }
    check_owner(a->owner);
    memory_open(a);
    pages = with_room(pages, &page_capacity, page_count, sizeof *pages);
    pages[page_count] = (size_t)(address - region) / PAGE;
    page_marks[pages[page_count++]] = 1;
}

static inline void follow_device(const char *address, size_t bytes, uint8_t mark) {
    size_t offset = (size_t)(address - region);
    for (size_t done = 0; done < bytes; done += WORD) {
        if (page_marks[(offset + done) / PAGE] == 0) {
            enter_page(address + done);
        }
        marks[(offset + done) / WORD] |= mark;
    }
}

/* Words from `first` up to `end`. An allocation may end within one. */
static void declare_run(size_t first, size_t end, uint8_t mark) {
    char *start = region + first * WORD;
    size_t bytes = (end - first) * WORD;
    const allocation *a = mark != 0 ? allocation_near(start) : NULL;
    if (a == NULL) {
        return;
    }
    size_t excess = (size_t)(start + bytes - (a->start + a->bytes));
    bytes -= excess < WORD ? excess : 0;
    (void)((mark & WRITTEN) != 0 ? sim_write(start, bytes) : sim_read(start, bytes));
}

static int ascending(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

void trace_kernel_end(void) {
    size_t first = 0;
    size_t end = 0;
    uint8_t mark = 0;
    if (page_count > 1) {
        qsort(pages, page_count, sizeof *pages, ascending);
    }
    for (size_t i = 0; i < page_count; i++) {
        size_t base = pages[i] * (PAGE / WORD);
        for (size_t word = base; word < base + PAGE / WORD; word++) {
            if (word != end || marks[word] != mark) {
                declare_run(first, end, mark);
                first = word;
                mark = marks[word];
            }
            end = word + 1;
        }
        memset(marks + base, 0, PAGE / WORD);
        page_marks[pages[i]] = 0;
    }
    declare_run(first, end, mark);
    page_count = 0;
}

/* ---- Shared memory ---- */

typedef struct touch {
    uint64_t time;
    uint16_t thread;
    uint8_t bytes; /* of the word, as bits */
} touch;

typedef struct cell {
    touch read, written;
} cell;

static uintptr_t image_start, image_end; /* of this module, which has the kernels' constants */
static uintptr_t zeroed_start;           /* its variables that have no initializer */
static cell *cells;                      /* for each word of those */

static int find_image(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size;
    (void)unused;
    for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++) {
        uintptr_t start = info->dlpi_addr + p->p_vaddr;
        if (p->p_type == PT_LOAD && (uintptr_t)&cells - start < p->p_memsz) {
            image_start = info->dlpi_addr;
            zeroed_start = (start + p->p_filesz) / WORD * WORD;
            image_end = start + p->p_memsz;
        }
    }
    return 0;
}

void trace_kernel_begin(void) {
    if (marks == NULL) {
        marks = reserve_pages(REGION_BYTES / WORD, PROT_READ | PROT_WRITE);
        page_marks = reserve_pages(REGION_BYTES / PAGE, PROT_READ | PROT_WRITE);
        (void)dl_iterate_phdr(find_image, NULL);
        cells = must_allocate(((image_end - zeroed_start) / WORD + 1) * sizeof *cells);
    }
}

static inline bool is_unordered(const touch *t) {
    int warp = traced_thread / SIMT_WARP;
    return t->time >= block_met && t->thread != traced_thread &&
           (t->thread / SIMT_WARP != warp || t->time >= warp_met[warp]);
}

/* Several threads may write a word, as they do a flag. Of several readers, the first is kept. */
static inline void follow_shared(char *address, size_t bytes, uint8_t mark) {
    for (size_t done = 0; done < bytes; done += WORD) {
        size_t offset = (uintptr_t)address + done - zeroed_start;
        cell *c = &cells[offset / WORD];
        if (c->read.time < block_began && c->written.time < block_began) {
            memset(address + done - offset % WORD, 0xFF, WORD);
        }
        uint8_t part = bytes < WORD ? (uint8_t)(((1U << bytes) - 1) << offset % WORD) : 0xF;
        const touch *other = mark == READ ? &c->written : &c->read;
        if (is_unordered(other) && (other->bytes & part) != 0) {
            sim_violation("shared memory race in %s: thread %d %s what thread %d %s, with no "
                          "barrier between",
                          running_name(), traced_thread, mark == READ ? "reads" : "writes",
                          other->thread, mark == READ ? "wrote" : "read");
        }
        if (mark == WRITTEN || !is_unordered(&c->read)) {
            *(mark == READ ? &c->read : &c->written) = (touch){now, (uint16_t)traced_thread, part};
        }
    }
}

/* ---- What the compiler calls ---- */

/* The launchers are compiled like the kernels, but do not run on fibers. */
__attribute__((always_inline)) static inline void follow(char *address, size_t bytes,
                                                         uint8_t mark) {
    if (on_fiber_stack(address) || !on_fiber_stack(__builtin_frame_address(0))) {
        return;
    }
    uintptr_t at = (uintptr_t)address;
    if (in_region(address)) {
        follow_device(address, bytes, mark);
    } else if (at >= zeroed_start && at < image_end) {
        follow_shared(address, bytes, mark);
    } else if (at < image_start || at >= image_end) {
        sim_violation("%s was given %p, which is not device memory", running_name(),
                      (void *)address);
    }
}

void simt_atomic(void *address, size_t bytes) {
    if (in_region(address)) {
        follow_device(address, bytes, WRITTEN);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */
#define HOOK(name, parameters)                                                                     \
    __attribute__((visibility("hidden"))) void name parameters;                                    \
    void name parameters

#define HOOKS(prefix, bytes)                                                                       \
    HOOK(prefix##read##bytes, (void *address)) {                                                   \
        follow(address, bytes, READ);                                                              \
    }                                                                                              \
    HOOK(prefix##write##bytes, (void *address)) {                                                  \
        follow(address, bytes, WRITTEN);                                                           \
    }

HOOKS(__tsan_, 1)
HOOKS(__tsan_, 2)
HOOKS(__tsan_, 4)
HOOKS(__tsan_, 8)
HOOKS(__tsan_, 16)
HOOKS(__tsan_unaligned_, 2)
HOOKS(__tsan_unaligned_, 4)
HOOKS(__tsan_unaligned_, 8)
HOOKS(__tsan_unaligned_, 16)

HOOK(__tsan_read_range, (void *address, size_t bytes)) {
    follow(address, bytes, READ);
}

HOOK(__tsan_write_range, (void *address, size_t bytes)) {
    follow(address, bytes, WRITTEN);
}

/* Newer versions of clang copy structs through these. */
HOOK(__tsan_memmove, (void *to, void *from, size_t bytes)) {
    follow(from, bytes, READ);
    follow(to, bytes, WRITTEN);
    memmove(to, from, bytes);
}

HOOK(__tsan_memcpy, (void *to, void *from, size_t bytes)) {
    __tsan_memmove(to, from, bytes);
}

HOOK(__tsan_memset, (void *to, int byte, size_t bytes)) {
    follow(to, bytes, WRITTEN);
    memset(to, byte, bytes);
}

HOOK(__tsan_init, (void)) {
}

typedef struct source_place {
    const char *file;
    uint32_t line, column;
} source_place;

HOOK(__ubsan_handle_type_mismatch_v1_abort, (const source_place *place, void *address)) {
    sim_violation("misaligned access to %p at %s:%u", address, place->file, place->line);
}

HOOK(__ubsan_handle_out_of_bounds_abort, (const source_place *place)) {
    sim_violation("an array's index is out of bounds at %s:%u", place->file, place->line);
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

#endif
