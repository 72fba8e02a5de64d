#include "base/memory.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static _Atomic uint64_t allocation_count;
static _Thread_local uint64_t failure_count;

static size_t product_or_max(size_t count, size_t size) {
    size_t bytes = 0;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

static void *counted(void *memory, size_t bytes) {
    atomic_fetch_add_explicit(&allocation_count, 1, memory_order_relaxed);
    if (memory == NULL) {
        failure_count++;
        error_set("out of memory: cannot allocate %s", text_bytes(bytes).chars);
    }
    return memory;
}

void *memory_allocate(size_t count, size_t size) {
    size_t bytes = product_or_max(count, size);
    return counted(bytes > PTRDIFF_MAX ? NULL : calloc(1, bytes > 0 ? bytes : 1), bytes);
}

void *memory_allocate_aligned(size_t bytes) {
    void *memory = NULL;
    if (bytes > PTRDIFF_MAX || posix_memalign(&memory, MEMORY_ALIGNMENT, bytes > 0 ? bytes : 1)) {
        memory = NULL;
    }
    return counted(memory, bytes);
}

char *memory_copy_string(const char *text) {
    return memory_format("%s", text);
}

char *memory_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    size_t size = length < 0 ? SIZE_MAX : (size_t)length + 1;
    char *text = memory_allocate(size, 1);
    if (text != NULL) {
        va_start(arguments, format);
        (void)vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void memory_free(void *memory) {
    free(memory);
}

uint64_t memory_allocation_count(void) {
    return atomic_load(&allocation_count);
}

uint64_t memory_failure_count(void) {
    return failure_count;
}

enum { ARENA_BLOCK_BYTES = 16 * 1024 };

struct arena_block {
    struct arena_block *next;
    size_t capacity; /* both in elements of `units` */
    size_t used;
    max_align_t units[];
};

void *arena_allocate(arena *from, size_t count, size_t size) {
    size_t units = product_or_max(count, size) / sizeof(max_align_t) + 1;
    struct arena_block *block = from->blocks;
    if (block == NULL || block->capacity - block->used < units) {
        size_t usual = ARENA_BLOCK_BYTES / sizeof(max_align_t);
        size_t capacity = units > usual ? units : usual;
        size_t header = sizeof *block / sizeof(max_align_t) + 1;
        block = memory_allocate(header + capacity, sizeof(max_align_t));
        if (block == NULL) {
            return NULL;
        }
        block->next = from->blocks;
        block->capacity = capacity;
        from->blocks = block;
    }
    block->used += units;
    return &block->units[block->used - units];
}

void *arena_copy(arena *from, const void *data, size_t count, size_t size) {
    void *copy = arena_allocate(from, count, size);
    if (copy != NULL && count * size > 0) {
        memcpy(copy, data, count * size);
    }
    return copy;
}

char *arena_copy_string(arena *from, const char *text) {
    return arena_copy(from, text, strlen(text) + 1, 1);
}

void *arena_append(arena *from, void *array_address, int *count, size_t size) {
    char *array = NULL;
    memcpy(&array, array_address, sizeof array);
    size_t used = (size_t)*count;
    if ((used & (used - 1)) == 0) { /* the capacity is the next power of two */
        char *larger = arena_allocate(from, used > 0 ? 2 * used : 1, size);
        if (larger == NULL) {
            return NULL;
        }
        if (used > 0) {
            memcpy(larger, array, used * size);
        }
        array = larger;
        memcpy(array_address, &array, sizeof array);
    }
    (*count)++;
    return array + used * size;
}

void arena_release(arena *all) {
    while (all->blocks != NULL) {
        struct arena_block *next = all->blocks->next;
        memory_free(all->blocks);
        all->blocks = next;
    }
}
