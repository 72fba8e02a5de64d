#include "runtime/modules.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/system.h"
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

static bool look_in(file_path *path, const char *folder, size_t length, const char *name) {
    *path = path_format("%.*s/triga-%s.so", (int)length, folder, name);
    return length > 0 && path_exists(path->chars);
}

static bool find(file_path *path, const char *name) {
    for (const char *rest = getenv("TRIGA_MODULE_PATH"); rest != NULL && *rest != '\0';) {
        size_t length = strcspn(rest, ":");
        if (look_in(path, rest, length, name)) {
            return true;
        }
        rest += length + (rest[length] == ':');
    }
    file_path own = {""};
    system_own_file(own.chars, sizeof own.chars);
    const char *slash = strrchr(own.chars, '/');
    return (slash != NULL && look_in(path, own.chars, (size_t)(slash - own.chars), name)) ||
           look_in(path, TRIGA_MODULE_FOLDER, strlen(TRIGA_MODULE_FOLDER), name);
}

bool module_exists(const char *name) {
    file_path path;
    return find(&path, name);
}

static trga_status open_module(void **symbol, file_path *path, const char *name,
                               const char *symbol_name, const char *needed) {
    if (!find(path, name)) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "triga-%s.so is not beside triga, in " TRIGA_MODULE_FOLDER
                    " or on TRIGA_MODULE_PATH; build triga where %s is installed",
                    name, needed);
    }
    void *library = dlopen(path->chars, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "%s cannot be loaded: %s; install what is missing, or add its folder to "
                    "LD_LIBRARY_PATH",
                    path->chars, dlerror());
    }
    *symbol = dlsym(library, symbol_name);
    return TRGA_OK;
}

static trga_status refuse_stranger(const file_path *path) {
    return FAIL(TRGA_ERROR_DEVICE,
                "%s is not from this build of triga " TRGA_VERSION
                "; build or install the two together",
                path->chars);
}

trga_status module_load(const backend **offered, const char *name) {
    file_path path;
    void *symbol = NULL;
    TRY(open_module(&symbol, &path, name, MODULE_ENTRY_NAME, "its toolkit"));
    module_entry_fn *entry = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    trga_status status = entry != NULL ? entry(offered, &host) : TRGA_ERROR_UNSUPPORTED;
    return status == TRGA_ERROR_UNSUPPORTED ? refuse_stranger(&path) : status;
}

trga_status module_load_wire(const wire **offered, const char *name, const char *needed) {
    file_path path;
    void *symbol = NULL;
    TRY(open_module(&symbol, &path, name, WIRE_SYMBOL_NAME, needed));
    const wire *w = symbol;
    if (w == NULL || strcmp(w->version, TRGA_VERSION) != 0 || w->layout != WIRE_LAYOUT) {
        return refuse_stranger(&path);
    }
    *offered = w;
    return TRGA_OK;
}
