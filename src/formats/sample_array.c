#include "formats/sample_array.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/system.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "only big-endian files are reversed");

size_t sample_array_stride(const sample_array *array) {
    return (size_t)shape_elements(&array->shape) * dtype_size(array->dtype);
}

trga_status sample_array_allocate(sample_array *array) {
    uint64_t free_bytes = system_memory().free;
    if (array->size > free_bytes) {
        return FAIL(TRGA_ERROR_MEMORY, "it needs %s of memory, and %s is free; use fewer samples",
                    text_bytes(array->size).chars, text_bytes(free_bytes).chars);
    }
    TRY(ALLOCATE(array->contents, array->size + 1));
    array->elements = array->contents;
    return TRGA_OK;
}

void reverse_elements(uint8_t *elements, size_t count, size_t size) {
    for (uint8_t *element = elements; size > 1 && count > 0; count--, element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            uint8_t byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}
