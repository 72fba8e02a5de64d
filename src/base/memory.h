/* Host memory. All of the library's allocations come through here. */
#ifndef TRIGA_BASE_MEMORY_H
#define TRIGA_BASE_MEMORY_H

#include "base/error.h"

/* Of tensors in every kind of memory: a cache line, and the widest vector. */
enum { MEMORY_ALIGNMENT = 64 };

/* These return zeroed memory, or NULL with the error message set; never NULL for a size of 0. */
void *memory_allocate(size_t count, size_t size);
char *memory_copy_string(const char *text);
char *memory_format(const char *format, ...) PRINTF_LIKE(1);

/* Aligned to MEMORY_ALIGNMENT, and not zeroed. */
void *memory_allocate_aligned(size_t bytes);

void memory_free(void *memory);

/* How many allocations the process has made, for tests of code that must make none. */
uint64_t memory_allocation_count(void);

/* How many of this thread's have failed, for code that takes TRGA_ERROR_MEMORY to mean a limit. */
uint64_t memory_failure_count(void);

/* `TRY(ALLOCATE(items, count));` sets `items` to `count` zeroed elements. */
#define ALLOCATE(pointer, count)                                                                   \
    (((pointer) = memory_allocate((size_t)(count), sizeof *(pointer))) != NULL                     \
         ? TRGA_OK                                                                                 \
         : TRGA_ERROR_MEMORY)

/* For things that live and die together. A zeroed arena is empty. */
typedef struct arena {
    struct arena_block *blocks;
} arena;

/* As their namesakes above. What they return is aligned for any type. */
void *arena_allocate(arena *from, size_t count, size_t size);
void *arena_copy(arena *from, const void *data, size_t count, size_t size);
char *arena_copy_string(arena *from, const char *text);
void arena_release(arena *all);

/* Adds a zeroed element to an array, at first NULL, that has grown only in this way. Returns the
 * element, or NULL. Earlier elements may move. */
#define ARENA_APPEND(from, array, count) arena_append(from, &(array), &(count), sizeof *(array))
void *arena_append(arena *from, void *array_address, int *count, size_t size);

#endif
