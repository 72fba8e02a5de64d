#include "support/spy.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "runtime/devices.h"
#include "support/audit.h"

enum { MOST_KINDS = 8, MOST_OPS = 512 };

typedef struct spy {
    backend disguise;
    const backend *real;
    const op *seen[MOST_OPS];
    int seen_count;
} spy;

static spy spies[MOST_KINDS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool has_seen(const spy *watcher, const op *operation) {
    for (int i = 0; i < watcher->seen_count; i++) {
        if (watcher->seen[i] == operation) {
            return true;
        }
    }
    return false;
}

static void note(spy *watcher, const node *n) {
    pthread_mutex_lock(&lock);
    for (int step = -1; step < n->step_count; step++) {
        const op *operation = step < 0 ? n->op : n->steps[step].op;
        if (!has_seen(watcher, operation)) {
            watcher->seen[watcher->seen_count++] = operation;
        }
    }
    pthread_mutex_unlock(&lock);
}

typedef struct operand {
    char *real;
    char *allocation; /* NULL where it shares an earlier operand's */
    size_t bytes;
    bool written;
} operand;

static device_memory *isolate(operand *all, device_memory **copies, const node *n, int index) {
    operand *own = &all[index];
    for (int i = 0; i < index; i++) {
        if (all[i].real == own->real && all[i].bytes == own->bytes) {
            all[i].written |= own->written;
            return copies[i];
        }
    }
    trga_dtype dtype = node_operand(n, index)->type.dtype;
    size_t skew = dtype_widened(dtype) == TRGA_F32 ? dtype_size(dtype) : 0;
    own->allocation = malloc(own->bytes + skew + (own->bytes + skew == 0));
    if (own->allocation == NULL) {
        abort();
    }
    char *copy = own->allocation + skew;
    return own->written ? memset(copy, 0xFF, own->bytes) : memcpy(copy, own->real, own->bytes);
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *given) {
    spy *watcher = (spy *)stream_backend(s);
    const node *n = k->node;
    note(watcher, n);
    operand *all = calloc((size_t)operand_count(n), sizeof *all);
    device_memory **copies = calloc((size_t)operand_count(n), sizeof(device_memory *));
    void *workspace = memory_allocate_aligned(k->workspace_bytes);
    if (all == NULL || copies == NULL || workspace == NULL) {
        abort();
    }
    memset(workspace, 0xFF, k->workspace_bytes);
    for (int i = 0; i < operand_count(n); i++) {
        bool is_output = i >= n->input_count;
        device_memory *real = is_output ? given->outputs[i - n->input_count] : given->inputs[i];
        all[i] = (operand){(char *)real, NULL, type_bytes(&node_operand(n, i)->type), is_output};
        copies[i] = isolate(all, copies, n, i);
    }

    void *const *outputs = (void *const *)copies + n->input_count;
    float **expected = node_has_half(n) ? audit_begin(n, (void *const *)copies, outputs) : NULL;
    trga_status status =
        watcher->real->launch(s, k, &(kernel_operands){copies, copies + n->input_count, workspace});
    trga_status verdict = expected != NULL ? audit_finish(n, expected, outputs) : TRGA_OK;
    status = status == TRGA_OK ? verdict : status;

    for (int i = 0; i < operand_count(n); i++) {
        if (all[i].allocation != NULL && all[i].written) {
            memcpy(all[i].real, copies[i], all[i].bytes);
        } else if (all[i].allocation != NULL && memcmp(all[i].real, copies[i], all[i].bytes) != 0) {
            status = FAIL(TRGA_ERROR_INTERNAL, "%s changed its input %d", n->op->name, i);
        }
        free(all[i].allocation);
    }
    memory_free(workspace);
    free(copies);
    free(all);
    return status;
}

void spy_install(void) {
    for (int kind = 0; trga_device_kind(kind) != NULL; kind++) {
        for (int index = 0; index < TRGA_MAX_DEVICES; index++) {
            char name[32] = "";
            text_append(name, sizeof name, "%s:%d", trga_device_kind(kind), index);
            const device *d = NULL;
            if (device_find(&d, name) != TRGA_OK || !d->backend->shares_host) {
                break;
            }
            if (index == 0) {
                spies[kind] = (spy){.disguise = *d->backend, .real = d->backend};
                spies[kind].disguise.launch = launch;
            }
            ((device *)d)->backend = &spies[kind].disguise;
        }
    }
}

bool spy_saw(const char *kind, const op *operation) {
    for (const spy *watcher = spies; watcher < spies + MOST_KINDS; watcher++) {
        if (watcher->real != NULL && strcmp(watcher->real->name, kind) == 0) {
            return has_seen(watcher, operation);
        }
    }
    return false;
}
