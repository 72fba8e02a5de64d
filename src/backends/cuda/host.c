/* The module's entry point, and the library's functions that it calls, forwarded to the library. */
#include <stdarg.h>
#include <string.h>

#include "backends/cuda/device.h"
#include "base/log.h"
#include "device/module.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/movement.h"

static const module_host *host;

__attribute__((visibility("default"))) module_entry_fn MODULE_ENTRY;

trga_status MODULE_ENTRY(const backend **offered, const module_host *given) {
    if (strcmp(given->version, TRGA_VERSION) != 0 || given->layout != MODULE_LAYOUT) {
        return TRGA_ERROR_UNSUPPORTED;
    }
    host = given;
    *offered = &backend_cuda;
    return cuda_find_devices();
}

#define FORMAT_INTO(line, format)                                                                  \
    char line[ERROR_MESSAGE_SIZE];                                                                 \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    text_format_line(line, sizeof(line), format, arguments);                                       \
    va_end(arguments)

void error_set(const char *format, ...) {
    FORMAT_INTO(line, format);
    host->error_set("%s", line);
}

void error_prefix(const char *format, ...) {
    FORMAT_INTO(line, format);
    host->error_set("%s: %s", line, host->error_message());
}

void error_save(saved_error *saved, trga_status status) {
    host->error_save(saved, status);
}

trga_status error_restore(const saved_error *saved) {
    return host->error_restore(saved);
}

const char *trga_error_message(void) {
    return host->error_message();
}

void log_line(trga_log_level level, const char *format, ...) {
    FORMAT_INTO(line, format);
    host->log_line(level, "%s", line);
}

void *memory_allocate(size_t count, size_t size) {
    return host->memory_allocate(count, size);
}

void memory_free(void *memory) {
    host->memory_free(memory);
}

void *arena_allocate(arena *from, size_t count, size_t size) {
    return host->arena_allocate(from, count, size);
}

attention_sizes attention_sizes_of(const node *n) {
    return host->attention_sizes_of(n);
}

conv_sizes conv_sizes_of(const node *n) {
    return host->conv_sizes_of(n);
}

matmul_sizes matmul_sizes_of(const node *n) {
    return host->matmul_sizes_of(n);
}

strided_copy movement_of(const node *n, int index) {
    return host->movement_of(n, index);
}
