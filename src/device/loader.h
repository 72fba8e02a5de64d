/* Finds and opens the files of modules. */
#ifndef TRIGA_DEVICE_LOADER_H
#define TRIGA_DEVICE_LOADER_H

#include "base/file.h"

bool module_exists(const char *name);

/* Opens triga-NAME.so for good: the first that is in a folder of TRIGA_MODULE_PATH, beside the file
 * that holds this code, or in the installation's folder of modules. `needed` names what to install
 * if there is none. `*symbol` is NULL if the module lacks it. */
trga_status module_open(void **symbol, file_path *path, const char *name, const char *symbol_name,
                        const char *needed);

/* Fails, for a module that is of another build. */
trga_status module_refuse(const file_path *path);

#endif
