#include "data/tokenizers/buffers.h"

#include <string.h>

trga_status array_grow(void *array_address, size_t *capacity, size_t count, size_t more,
                       size_t size) {
    size_t wanted = count + more + 64 > 2 * *capacity ? count + more + 64 : 2 * *capacity;
    void *old = NULL;
    void *grown = memory_allocate(wanted, size);
    if (grown == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    memcpy((void *)&old, array_address, sizeof old);
    if (count > 0) {
        memcpy(grown, old, count * size);
    }
    memory_free(old);
    memcpy(array_address, (void *)&grown, sizeof grown);
    *capacity = wanted;
    return TRGA_OK;
}

trga_status buffer_append(text_buffer *buffer, span text) {
    TRY(RESERVE(buffer, chars, text.length));
    if (text.length > 0) {
        memcpy(buffer->chars + buffer->count, text.chars, text.length);
    }
    buffer->count += text.length;
    return TRGA_OK;
}
