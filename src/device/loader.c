#include "device/loader.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"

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
    /* In a build; and once installed, from the library and from the command. */
    static const char *const nearby[] = {"", "/triga", ("/" TRIGA_MODULES_FROM_COMMAND)};
    for (int i = 0; own.chars[0] != '\0' && i < COUNT_OF(nearby); i++) {
        file_path folder = path_format("%s%s", path_folder(own.chars).chars, nearby[i]);
        if (look_in(path, folder.chars, strlen(folder.chars), name)) {
            return true;
        }
    }
    return look_in(path, TRIGA_MODULE_FOLDER, strlen(TRIGA_MODULE_FOLDER), name);
}

bool module_exists(const char *name) {
    file_path path;
    return find(&path, name);
}

trga_status module_open(void **symbol, file_path *path, const char *name, const char *symbol_name,
                        const char *needed) {
    if (!find(path, name)) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "triga-%s.so is not installed with triga, or on TRIGA_MODULE_PATH; build triga "
                    "where %s is installed",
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

trga_status module_refuse(const file_path *path) {
    return FAIL(TRGA_ERROR_DEVICE,
                "%s is not from this build of triga " TRGA_VERSION
                "; build or install the two together",
                path->chars);
}
