/* The devices of every back end, and the names and lists that select them. */
#include "runtime/devices.h"

#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "base/numbers.h"
#include "base/versioned.h"

/* Best first. */
static const backend *const backends[] = {&backend_cpu, &backend_reference};

typedef struct device_entry {
    device device;
    _Atomic(stream *) spare_stream;
} device_entry;

static device_entry entries[COUNT_OF(backends)][TRGA_MAX_DEVICES];

static _Atomic(const device *) default_device;

static void fill_entries(void) {
    for (int kind = 0; kind < COUNT_OF(backends); kind++) {
        for (int index = 0; index < TRGA_MAX_DEVICES; index++) {
            device *d = &entries[kind][index].device;
            d->backend = backends[kind];
            d->index = index;
            text_append(d->name, sizeof d->name, "%s:%d", d->backend->name, index);
        }
    }
}

static const device *device_at(int kind, int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_entries);
    return &entries[kind][index].device;
}

static const device *current_default(void) {
    const device *chosen = atomic_load(&default_device);
    return chosen != NULL ? chosen : device_at(0, 0);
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
    for (int i = 0; i < COUNT_OF(backends); i++) {
        if (take(text, backends[i]->name)) {
            *kind = i;
            return true;
        }
    }
    return false;
}

static trga_status malformed(void) {
    short_text kinds = {""};
    for (int i = 0; i < COUNT_OF(backends); i++) {
        text_append(kinds.chars, sizeof kinds.chars, "%s%s", i > 0 ? ", " : "", backends[i]->name);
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
    for (int index = first; index <= last; index++) {
        const device *d = device_at(kind, index);
        for (int i = 0; i < list->count; i++) {
            if (list->items[i] == d) {
                return FAIL(TRGA_ERROR_INVALID, "%s is listed twice; list it once", d->name);
            }
            if (list->items[i]->backend != d->backend) {
                return FAIL(TRGA_ERROR_DEVICE, "%s and %s cannot work together; list one kind",
                            list->items[i]->name, d->name);
            }
        }
        list->items[list->count++] = d;
    }
    return TRGA_OK;
}

/* One of KIND, KIND:RANGE, or a RANGE of the kind before it, where a range is N or N-M. */
static trga_status take_item(device_list *list, int *kind, const char **text) {
    if (take(text, "cuda")) {
        return FAIL(TRGA_ERROR_DEVICE, "this build has no CUDA back end; use cpu or auto");
    }
    if (take_kind(kind, text) && !take(text, ":")) {
        return add_range(list, *kind, 0, 0);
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
        return add_range(list, 0, 0, count - 1);
    }
    if (strcmp(text, "auto") == 0) {
        return add_range(list, 0, 0, 0);
    }
    int kind = -1;
    do {
        text += strspn(text, " ");
        TRY(take_item(list, &kind, &text));
    } while (take(&text, ","));
    return *text == '\0' ? TRGA_OK : malformed();
}

trga_status device_list_parse(device_list *list, const char *names) {
    *list = (device_list){0};
    names = names != NULL ? names : current_default()->name;
    trga_status status = parse(list, names);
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
    if (list.count > 1) {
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
    return index >= 0 && index < COUNT_OF(backends) ? backends[index]->name : NULL;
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
