#include "base/text_writer.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"

/* For this many more, and the NUL. */
static bool make_room(text_writer *w, size_t length) {
    if (w->status == TRGA_OK && w->capacity - w->length <= length) {
        size_t capacity = 2 * (w->length + length + 1);
        char *larger = NULL;
        w->status = ALLOCATE(larger, capacity);
        if (w->status == TRGA_OK) {
            memcpy(larger, w->chars != NULL ? w->chars : "", w->length);
            memory_free(w->chars);
            w->chars = larger;
            w->capacity = capacity;
        }
    }
    return w->status == TRGA_OK;
}

void text_writer_append(text_writer *writer, const char *chars, size_t length) {
    if (length > 0 && make_room(writer, length)) {
        memcpy(writer->chars + writer->length, chars, length);
        writer->length += length;
        writer->chars[writer->length] = '\0';
    }
}

void text_writer_print_list(text_writer *writer, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    if (make_room(writer, length)) {
        (void)vsnprintf(writer->chars + writer->length, length + 1, format, again);
        writer->length += length;
    }
    va_end(again);
}

void text_writer_print(text_writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_writer_print_list(writer, format, arguments);
    va_end(arguments);
}
