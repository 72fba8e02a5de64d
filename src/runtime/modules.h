/* Loads back ends and wires from their modules. */
#ifndef TRIGA_RUNTIME_MODULES_H
#define TRIGA_RUNTIME_MODULES_H

#include "device/backend.h"
#include "device/loader.h"
#include "device/wire.h"

/* Whether the system's loader can open a library. It stays open. */
bool library_is_present(const char *name);

/* See module_open. */
trga_status module_load(const backend **offered, const char *name);

/* Likewise. `needed` names what to install, if there is no such module. */
trga_status module_load_wire(const wire **offered, const char *name, const char *needed);

#endif
