#include "runtime/modules.h"

#include <dlfcn.h>
#include <string.h>

#include "base/log.h"
#include "device/module.h"
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/movement.h"

static const module_host host = {.version = TRGA_VERSION,
                                 .layout = MODULE_LAYOUT,
                                 .error_set = error_set,
                                 .error_message = trga_error_message,
                                 .error_save = error_save,
                                 .error_restore = error_restore,
                                 .log_line = log_line,
                                 .memory_allocate = memory_allocate,
                                 .memory_free = memory_free,
                                 .arena_allocate = arena_allocate,
                                 .attention_sizes_of = attention_sizes_of,
                                 .conv_sizes_of = conv_sizes_of,
                                 .matmul_sizes_of = matmul_sizes_of,
                                 .movement_of = movement_of};

bool library_is_present(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL) != NULL;
}

trga_status module_load(const backend **offered, const char *name) {
    file_path path;
    void *symbol = NULL;
    TRY(module_open(&symbol, &path, name, MODULE_ENTRY_NAME, "its toolkit"));
    module_entry_fn *entry = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    trga_status status = entry != NULL ? entry(offered, &host) : TRGA_ERROR_UNSUPPORTED;
    return status == TRGA_ERROR_UNSUPPORTED ? module_refuse(&path) : status;
}

trga_status module_load_wire(const wire **offered, const char *name, const char *needed) {
    file_path path;
    void *symbol = NULL;
    TRY(module_open(&symbol, &path, name, WIRE_SYMBOL_NAME, needed));
    const wire *w = symbol;
    if (w == NULL || strcmp(w->version, TRGA_VERSION) != 0 || w->layout != WIRE_LAYOUT) {
        return module_refuse(&path);
    }
    *offered = w;
    return TRGA_OK;
}
