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
    device_memory *real;
    device_memory *given; /* to the kernel */
    char *before, *after; /* on the host, and NULL where it shares an earlier operand's memory */
    void *allocation;     /* of `after` */
    device_memory *own;   /* the device's allocation for `given`, if it has one */
    size_t bytes;
    bool written;
} operand;

typedef struct watched {
    stream *stream;
    const backend *real;
    const node *node;
    operand *all; /* and then the workspace */
    device_memory **given;
    void **on_host;
} watched;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + (bytes == 0));
    if (memory == NULL) {
        abort();
    }
    return memory;
}

static trga_status fetch(const watched *w, void *to, const device_memory *from, size_t bytes) {
    TRY(w->real->download(w->stream, to, from, bytes));
    return w->real->synchronize(w->stream);
}

/* A device's kernels may count on the alignment that they are promised, and on the distances
 * between homes, so those operands stay where they are. */
static trga_status place(const watched *w, operand *o, bool has_home, uint64_t skew) {
    o->given = o->real;
    if (!has_home) {
        TRY(w->real->allocate(&o->own, w->stream->device, o->bytes + skew));
        o->given = device_offset(o->own, skew);
    }
    return has_home && !o->written ? TRGA_OK
                                   : w->real->upload(w->stream, o->given, o->before, o->bytes);
}

static trga_status isolate(const watched *w, int index) {
    operand *o = &w->all[index];
    for (int i = 0; i < index; i++) {
        if (w->all[i].real == o->real && w->all[i].bytes == o->bytes) {
            w->all[i].written |= o->written;
            w->given[index] = w->given[i];
            w->on_host[index] = w->on_host[i];
            return TRGA_OK;
        }
    }
    const value *v = node_operand(w->node, index);
    size_t skew = dtype_widened(v->type.dtype) == TRGA_F32 ? dtype_size(v->type.dtype) : 0;
    o->allocation = allocate(o->bytes + skew);
    o->before = memset(allocate(o->bytes), 0xFF, o->bytes);
    TRY(o->written ? TRGA_OK : fetch(w, o->before, o->real, o->bytes));
    w->on_host[index] = o->after = memcpy((char *)o->allocation + skew, o->before, o->bytes);
    o->given = (device_memory *)o->after;
    if (!w->real->shares_host) {
        TRY(place(w, o, value_has_home(v), (uint64_t)index % 2 * MEMORY_ALIGNMENT));
    }
    w->given[index] = o->given;
    return TRGA_OK;
}

static trga_status give_back(const watched *w, int index) {
    const operand *o = &w->all[index];
    TRY(w->real->shares_host ? TRGA_OK : fetch(w, o->after, o->given, o->bytes));
    if (!o->written && memcmp(o->before, o->after, o->bytes) != 0) {
        return FAIL(TRGA_ERROR_INTERNAL, "%s changed its input %d", w->node->op->name, index);
    }
    return o->written && o->given != o->real
               ? w->real->upload(w->stream, o->real, o->after, o->bytes)
               : TRGA_OK;
}

static trga_status launch_isolated(const watched *w, const kernel *k) {
    const node *n = k->node;
    operand *workspace = &w->all[operand_count(n)];
    workspace->bytes = k->workspace_bytes;
    workspace->before = memset(allocate(workspace->bytes), 0xFF, workspace->bytes);
    TRY(place(w, workspace, false, w->real->shares_host ? 0 : MEMORY_ALIGNMENT));
    for (int i = 0; i < operand_count(n); i++) {
        TRY(isolate(w, i));
    }
    void *const *outputs = w->on_host + n->input_count;
    bool gives_bytes = n->phase == PHASE_FORWARD && output_type(n, 0)->dtype == TRGA_U8;
    float **expected = node_has_half(n) || gives_bytes ? audit_begin(n, w->on_host, outputs) : NULL;
    saved_error first = {0};
    error_save(&first, w->real->launch(w->stream, k,
                                       &(kernel_operands){w->given, w->given + n->input_count,
                                                          workspace->given}));
    for (int i = 0; i < operand_count(n); i++) {
        error_save(&first, w->all[i].after != NULL ? give_back(w, i) : TRGA_OK);
    }
    error_save(&first,
               expected != NULL ? audit_finish(n, expected, outputs, w->real->has_tf32) : TRGA_OK);
    return error_restore(&first);
}

static trga_status launch(stream *s, const kernel *k, const kernel_operands *real) {
    spy *watcher = (spy *)stream_backend(s);
    const node *n = k->node;
    note(watcher, n);
    size_t count = (size_t)operand_count(n);
    watched w = {s,
                 watcher->real,
                 n,
                 allocate((count + 1) * sizeof(operand)),
                 allocate(count * sizeof(device_memory *)),
                 allocate(count * sizeof(void *))};
    for (int i = 0; i < operand_count(n); i++) {
        bool is_output = i >= n->input_count;
        w.all[i] =
            (operand){.real = is_output ? real->outputs[i - n->input_count] : real->inputs[i],
                      .bytes = type_bytes(&node_operand(n, i)->type),
                      .written = is_output};
    }
    w.all[count] = (operand){0};
    trga_status status = launch_isolated(&w, k);
    for (operand *o = w.all; o <= w.all + count; o++) {
        device_release(s, &o->own);
        free(o->allocation);
        free(o->before);
    }
    free(w.on_host);
    free(w.given);
    free(w.all);
    return status;
}

void spy_install(void) {
    for (int kind = 0; trga_device_kind(kind) != NULL; kind++) {
        for (int index = 0; index < TRGA_MAX_DEVICES; index++) {
            char name[32] = "";
            text_append(name, sizeof name, "%s:%d", trga_device_kind(kind), index);
            const device *d = NULL;
            if (device_find(&d, name) != TRGA_OK) {
                break;
            }
            if (index == 0) {
                spies[kind] = (spy){.disguise = *d->backend, .real = d->backend};
                spies[kind].disguise.launch = launch;
                spies[kind].disguise.replay = NULL; /* it waits within a launch */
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
