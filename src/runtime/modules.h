/* Finds and loads modules. */
#ifndef TRIGA_RUNTIME_MODULES_H
#define TRIGA_RUNTIME_MODULES_H

#include "device/backend.h"

/* Whether the system's loader can open a library. It stays open. */
bool library_is_present(const char *name);

/* Loads triga-NAME.so for good: the first that is in a folder of TRIGA_MODULE_PATH, beside the file
 * that holds this code, or in the installation's folder of modules. */
trga_status module_load(const backend **offered, const char *name);

#endif
