/* Modules: shared objects that hold a back end whose libraries a machine may lack.
 *
 * A module never links the library. It exports one function, which is given all that it may call.
 * The two share internal structs, so they must come from the same release. Ops are known to a
 * module by their names. */
#ifndef TRIGA_DEVICE_MODULE_H
#define TRIGA_DEVICE_MODULE_H

#include "device/backend.h"

struct attention_sizes;
struct conv_sizes;
struct matmul_sizes;
struct strided_copy;

/* Any change to what the two share is likely to change this, between releases too. */
#define MODULE_LAYOUT (sizeof(node) + 1000 * sizeof(value) + 1000000 * sizeof(backend))

typedef struct module_host {
    const char *version; /* these two stay first */
    size_t layout;

    void (*error_set)(const char *format, ...);
    const char *(*error_message)(void);
    void (*error_save)(saved_error *saved, trga_status status);
    trga_status (*error_restore)(const saved_error *saved);
    void (*log_line)(trga_log_level level, const char *format, ...);
    void *(*memory_allocate)(size_t count, size_t size);
    void (*memory_free)(void *memory);
    void *(*arena_allocate)(arena *from, size_t count, size_t size);

    struct attention_sizes (*attention_sizes_of)(const node *n);
    struct conv_sizes (*conv_sizes_of)(const node *n);
    struct matmul_sizes (*matmul_sizes_of)(const node *n);
    struct strided_copy (*movement_of)(const node *n, int index);
} module_host;

/* Fails with TRGA_ERROR_UNSUPPORTED, and calls nothing, if the host is of another release. Any
 * other failure says why the module has no device to offer. */
#define MODULE_ENTRY triga_module_1
#define MODULE_ENTRY_NAME "triga_module_1"
typedef trga_status module_entry_fn(const backend **offered, const module_host *host);

#endif
