/* The devices of every back end, and the names and lists that select them. */
#include "runtime/devices.h"

#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/versioned.h"
#include "comm/world/world.h"
#include "runtime/modules.h"

typedef struct device_entry {
    device device;
    _Atomic(stream *) spare_stream;
} device_entry;

/* Best first. */
enum { KIND_CUDA, KIND_CPU, KIND_REFERENCE, KIND_COUNT };

static const char *const kind_names[KIND_COUNT] = {"cuda", "cpu", "reference"};

static device_entry entries[KIND_COUNT][TRGA_MAX_DEVICES];

static _Atomic(const device *) default_device;

static void fill_entries(int kind, const backend *owner) {
    for (int index = 0; index < TRGA_MAX_DEVICES; index++) {
        device *d = &entries[kind][index].device;
        d->backend = owner;
        d->index = index;
        text_append(d->name, sizeof d->name, "%s:%d", kind_names[kind], index);
    }
}

static void fill_built_in(void) {
    fill_entries(KIND_CPU, &backend_cpu);
    fill_entries(KIND_REFERENCE, &backend_reference);
}

/* Of a kind that is present. */
static const device *device_at(int kind, int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_built_in);
    return &entries[kind][index].device;
}

static saved_error cuda_absence;
static bool cuda_has_driver;

/* The driver comes first, so that a machine without one never maps CUDA's libraries. Nor does a
 * process from which all GPUs are hidden. */
static void load_cuda(void) {
    const backend *offered = NULL;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible != NULL && *visible == '\0') {
        error_save(&cuda_absence, FAIL(TRGA_ERROR_DEVICE,
                                       "no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"\""));
        return;
    }
    cuda_has_driver = library_is_present("libcuda.so.1");
    error_save(&cuda_absence,
               cuda_has_driver
                   ? module_load(&offered, kind_names[KIND_CUDA])
                   : FAIL(TRGA_ERROR_DEVICE,
                          "there is no NVIDIA driver (libcuda.so.1); install one, or use cpu"));
    if (cuda_absence.status == TRGA_OK) {
        fill_entries(KIND_CUDA, offered);
    }
}

static trga_status require_kind(int kind) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (kind != KIND_CUDA) {
        return TRGA_OK;
    }
    pthread_once(&once, load_cuda);
    return error_restore(&cuda_absence);
}

static int kind_size(int kind) {
    const backend *owner = device_at(kind, 0)->backend;
    return owner->device_count != NULL ? (int)min_i64(owner->device_count(), TRGA_MAX_DEVICES)
                                       : TRGA_MAX_DEVICES;
}

/* Someone with a driver expects a GPU, and is told once why there is none. */
static int best_kind(void) {
    static atomic_flag told = ATOMIC_FLAG_INIT;
    if (require_kind(KIND_CUDA) == TRGA_OK) {
        return KIND_CUDA;
    }
    if (cuda_has_driver && !atomic_flag_test_and_set(&told)) {
        log_line(TRGA_LOG_INFO, "using the CPU: %s", cuda_absence.message);
    }
    return KIND_CPU;
}

static const device *current_default(void) {
    const device *chosen = atomic_load(&default_device);
    return chosen != NULL ? chosen : device_at(KIND_CPU, 0);
}

/* ---- Names and lists ------------------------------------------------------------------------ */

static bool take(const char **text, const char *word) {
    size_t length = strlen(word);
    bool present = strncmp(*text, word, length) == 0;
    *text += present ? length : 0;
    return present;
}

/* Any number past the limit comes out as just past it. */
static bool take_number(int *number, const char **text) {
    const char *start = *text;
    for (*number = 0; isdigit((unsigned char)**text); (*text)++) {
        *number = (int)min_i64(*number * 10 + (**text - '0'), TRGA_MAX_DEVICES + 1);
    }
    return *text != start;
}

static bool take_kind(int *kind, const char **text) {
    for (int i = 0; i < KIND_COUNT; i++) {
        if (take(text, kind_names[i])) {
            *kind = i;
            return true;
        }
    }
    return false;
}

static trga_status malformed(void) {
    short_text kinds = {""};
    for (int i = 0; i < KIND_COUNT; i++) {
        text_append(kinds.chars, sizeof kinds.chars, "%s%s", i > 0 ? ", " : "", kind_names[i]);
    }
    return FAIL(TRGA_ERROR_INVALID,
                "expected a kind (%s), a device (cpu:1), a range (cpu:0-3), a selection (cpu:0,2), "
                "a count (4) or auto",
                kinds.chars);
}

static trga_status add_range(device_list *list, int kind, int first, int last) {
    if (first >= TRGA_MAX_DEVICES || last >= TRGA_MAX_DEVICES) {
        return FAIL(TRGA_ERROR_INVALID, "there can be at most %d devices, numbered from 0",
                    TRGA_MAX_DEVICES);
    }
    if (first > last) {
        return FAIL(TRGA_ERROR_INVALID, "the range runs backwards; write %d-%d", last, first);
    }
    if (last >= kind_size(kind)) {
        return FAIL(TRGA_ERROR_DEVICE, "there is no %s:%d; the last that is visible is %s",
                    kind_names[kind], last, device_at(kind, kind_size(kind) - 1)->name);
    }
    for (int index = first; index <= last; index++) {
        const device *d = device_at(kind, index);
        for (int i = 0; i < list->count; i++) {
            if (list->items[i] == d) {
                return FAIL(TRGA_ERROR_INVALID, "%s is listed twice; list it once", d->name);
            }
        }
        if (list->count == TRGA_MAX_DEVICES) {
            return FAIL(TRGA_ERROR_INVALID, "a list can have at most %d devices", TRGA_MAX_DEVICES);
        }
        list->items[list->count++] = d;
    }
    return TRGA_OK;
}

/* All of a kind's devices where they can be counted, and otherwise its first. */
static trga_status add_kind(device_list *list, int kind) {
    bool counted = device_at(kind, 0)->backend->device_count != NULL;
    return add_range(list, kind, 0, counted ? kind_size(kind) - 1 : 0);
}

/* The first of those with the most free memory. */
static trga_status add_best(device_list *list, int kind) {
    const backend *owner = device_at(kind, 0)->backend;
    int best = 0;
    uint64_t most = 0;
    for (int index = 0; owner->device_count != NULL && index < kind_size(kind); index++) {
        trga_device_info info = TRGA_INIT(trga_device_info);
        if (owner->describe(&info, device_at(kind, index)) == TRGA_OK && info.free_memory > most) {
            most = info.free_memory;
            best = index;
        }
    }
    return add_range(list, kind, best, best);
}

/* One of KIND, KIND:best, KIND:RANGE, or a RANGE of the kind before it, where a range is N or N-M.
 */
static trga_status take_item(device_list *list, int *kind, const char **text) {
    if (take_kind(kind, text)) {
        TRY(require_kind(*kind));
        if (!take(text, ":")) {
            return add_kind(list, *kind);
        }
        if (take(text, "best")) {
            return add_best(list, *kind);
        }
    }
    int first = 0;
    if (*kind < 0 || !take_number(&first, text)) {
        return malformed();
    }
    int last = first;
    if (take(text, "-") && !take_number(&last, text)) {
        return malformed();
    }
    return add_range(list, *kind, first, last);
}

static bool is_count(int *count, const char *text) {
    return take_number(count, &text) && *text == '\0';
}

static trga_status parse(device_list *list, const char *text) {
    int count = 0;
    if (is_count(&count, text)) {
        if (count == 0) {
            return FAIL(TRGA_ERROR_INVALID, "a count of devices must be 1 or more");
        }
        return add_range(list, best_kind(), 0, count - 1);
    }
    if (strcmp(text, "auto") == 0) {
        return add_kind(list, best_kind());
    }
    int kind = -1;
    do {
        text += strspn(text, " ");
        TRY(take_item(list, &kind, &text));
    } while (take(&text, ","));
    return *text == '\0' ? TRGA_OK : malformed();
}

trga_status device_list_check_kind(const device_list *list) {
    for (int i = 1; i < list->count; i++) {
        if (list->items[i]->backend != list->items[0]->backend) {
            return FAIL(TRGA_ERROR_DEVICE,
                        "%s and %s cannot work together in one process; list one kind, or launch a "
                        "process for each device",
                        list->items[0]->name, list->items[i]->name);
        }
    }
    return TRGA_OK;
}

trga_status device_list_parse(device_list *list, const char *names) {
    *list = (device_list){0};
    names = names != NULL ? names : current_default()->name;
    trga_status status = parse(list, names);
    status = status == TRGA_OK && world()->size == 1 ? device_list_check_kind(list) : status;
    if (status != TRGA_OK) {
        error_prefix("device \"%.100s\"", names);
    }
    return status;
}

trga_status device_find(const device **found, const char *name) {
    *found = NULL;
    if (name == NULL) {
        *found = current_default();
        return TRGA_OK;
    }
    int count = 0;
    if (is_count(&count, name)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "device \"%.100s\": a number alone is a count; name one device, as in cpu:0",
                    name);
    }
    device_list list;
    TRY(device_list_parse(&list, name));
    if (list.count > 1 && strpbrk(name, ":,") != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "device \"%.100s\" is a list of %d; name one, as in %s",
                    name, list.count, list.items[0]->name);
    }
    *found = list.items[0];
    return TRGA_OK;
}

/* ---- Streams for transfers ------------------------------------------------------------------ */

static _Atomic(stream *) *spare_stream(const device *d) {
    return &((device_entry *)d)->spare_stream;
}

trga_status device_borrow_stream(stream **borrowed, const device *d) {
    *borrowed = atomic_exchange(spare_stream(d), NULL);
    return *borrowed != NULL ? TRGA_OK : d->backend->stream_create(borrowed, d, 1, false);
}

trga_status device_return_stream(stream *borrowed, trga_status status) {
    if (borrowed == NULL) {
        return status;
    }
    const backend *owner = stream_backend(borrowed);
    trga_status waited = owner->synchronize(borrowed);
    stream *extra = atomic_exchange(spare_stream(borrowed->device), borrowed);
    if (extra != NULL) {
        owner->stream_destroy(extra);
    }
    return status != TRGA_OK ? status : waited;
}

/* ---- The public API ------------------------------------------------------------------------- */

const char *trga_device_kind(int index) {
    int first = require_kind(KIND_CUDA) == TRGA_OK ? KIND_CUDA : KIND_CPU;
    return index >= 0 && index < KIND_COUNT - first ? kind_names[first + index] : NULL;
}

trga_status trga_device_count(int *count, const char *devices) {
    REQUIRE(count);
    *count = 0;
    device_list list;
    TRY(device_list_parse(&list, devices));
    *count = list.count;
    return TRGA_OK;
}

trga_status trga_device_describe(trga_device_info *info, const char *devices, int index) {
    REQUIRE(info);
    device_list list;
    TRY(device_list_parse(&list, devices));
    if (index < 0 || index >= list.count) {
        return FAIL(TRGA_ERROR_INVALID, "the device list has no index %d; it ends at %d", index,
                    list.count - 1);
    }
    const device *d = list.items[index];
    trga_device_info described = TRGA_INIT(trga_device_info);
    TRY(d->backend->describe(&described, d));
    return RESULT_WRITE(info, &described);
}

const char *trga_default_device(void) {
    return current_default()->name;
}

trga_status trga_set_default_device(const char *name) {
    const device *d = NULL;
    TRY(device_find(&d, name));
    atomic_store(&default_device, d);
    return TRGA_OK;
}
