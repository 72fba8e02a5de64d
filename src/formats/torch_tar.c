/* Three members matter. "storages" and "tensors" each have a count and then records, which mix
 * pickles with raw numbers and begin with a key. "pickle" refers to tensors by those keys. */
#include "formats/torch_tar.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/state_dict.h"

typedef struct keyed_tensor {
    int64_t key;
    pickle_value *call;
} keyed_tensor;

typedef struct archive {
    pickle_reader *pickles;
    file_cursor *in;
    uint64_t size;
    torch_storages *storages;
    keyed_tensor *tensors;
    int tensor_count;
    bool out_of_memory; /* so that values can be made inside one expression */
} archive;

static trga_status malformed(void) {
    return FAIL(TRGA_ERROR_INVALID, "a record in its tar archive is malformed" FILE_IS_DAMAGED);
}

/* Narrows the cursor to a member. */
static trga_status enter(archive *a, const char *name) {
    enum { BLOCK = 512, SIZE_AT = 124, MOST_MEMBERS = 16 };
    a->in->at = 0;
    a->in->end = a->size;
    for (int i = 0; i < MOST_MEMBERS && a->in->at < a->size; i++) {
        char header[BLOCK + 1] = "";
        TRY(cursor_read(a->in, header, BLOCK));
        uint64_t begin = a->in->at;
        uint64_t size = strtoull(header + SIZE_AT, NULL, 8);
        TRY(cursor_skip(a->in, size));
        if (strcmp(header, name) == 0) {
            a->in->end = a->in->at;
            a->in->at = begin;
            return TRGA_OK;
        }
        TRY(cursor_skip(a->in, -size % BLOCK));
    }
    return FAIL(TRGA_ERROR_INVALID, "it is a tar archive, but not one from torch.save; unpack it, "
                                    "and name the file of weights");
}

static trga_status enter_records(int64_t *count, archive *a, const char *name) {
    pickle_value *value = NULL;
    TRY(enter(a, name));
    TRY(pickle_read(&value, a->pickles, a->in));
    return pickle_size(count, value) ? TRGA_OK : malformed();
}

static trga_status number_at(int64_t *number, const pickle_value *record, int index) {
    return pickle_size(number, pickle_item(record, PICKLE_LIST, index)) ? TRGA_OK : malformed();
}

static trga_status key_at(const char **key, archive *a, const pickle_value *record, int index) {
    int64_t number = 0;
    short_text digits = {""};
    TRY(number_at(&number, record, index));
    text_append(digits.chars, sizeof digits.chars, "%" PRId64, number);
    *key = arena_copy_string(a->pickles->memory, digits.chars);
    return *key != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* ---- Storages: (key, device, class) and the elements; then a list of views ------------------ */

/* A view is (key, its storage's key, offset, elements). */
static trga_status add_view(archive *a, const torch_storages *wholes, const pickle_value *view) {
    const char *key = NULL;
    int64_t offset = 0;
    size_t size = 0;
    TRY(key_at(&key, a, view, 1));
    TRY(number_at(&offset, view, 2));
    const torch_storage *whole = storages_find(wholes, key);
    if (whole == NULL) {
        return malformed();
    }
    torch_storage part = *whole;
    TRY(key_at(&part.key, a, view, 0));
    TRY(storage_set_dtype(&(stored_tensor){.part = 0}, &size, part.type));
    if ((uint64_t)offset > (part.end - part.begin) / size) {
        return malformed();
    }
    part.begin += (uint64_t)offset * size;
    return storages_add(a->storages, a->pickles->memory, part);
}

static trga_status read_storages(archive *a) {
    int64_t count = 0;
    pickle_value *record = NULL;
    TRY(enter_records(&count, a, "storages"));
    for (int64_t i = 0; i < count; i++) {
        TRY(pickle_read(&record, a->pickles, a->in));
        torch_storage storage = {.type =
                                     pickle_text(pickle_item(record, PICKLE_LIST, 2), PICKLE_NAME)};
        TRY(key_at(&storage.key, a, record, 0));
        TRY(storage_locate(&storage, a->in));
        TRY(storages_add(a->storages, a->pickles->memory, storage));
    }
    storages_sort(a->storages);
    const torch_storages wholes = *a->storages;
    TRY(pickle_read(&record, a->pickles, a->in));
    for (int i = 0; pickle_item(record, PICKLE_LIST, i) != NULL; i++) {
        TRY(add_view(a, &wholes, record->items[i]));
    }
    storages_sort(a->storages);
    return TRGA_OK;
}

/* ---- Tensors: (key, its storage's key, class), then the rank, shape, strides and offset ----- */

static pickle_value *make(archive *a, pickle_value value) {
    value.items =
        arena_copy(a->pickles->memory, (void *)value.items, (size_t)value.count, sizeof(void *));
    pickle_value *copy = arena_copy(a->pickles->memory, &value, 1, sizeof value);
    a->out_of_memory |= value.items == NULL || copy == NULL;
    return copy;
}

static pickle_value *make_text(archive *a, pickle_kind kind, const char *text) {
    return make(a, (pickle_value){kind, .text = text});
}

static pickle_value *make_group(archive *a, pickle_kind kind, int count, pickle_value **items) {
    return make(a, (pickle_value){kind, count, .items = items});
}

static pickle_value *make_call(archive *a, const torch_storage *storage, int rank,
                               pickle_value **numbers) {
    pickle_value *fields[] = {make_text(a, PICKLE_TEXT, "storage"),
                              make_text(a, PICKLE_NAME, storage->type),
                              make_text(a, PICKLE_TEXT, storage->key)};
    pickle_value *reference = make_group(a, PICKLE_LIST, COUNT_OF(fields), fields);
    pickle_value *arguments[] = {make_group(a, PICKLE_PERSISTENT, 1, &reference), numbers[2 * rank],
                                 make_group(a, PICKLE_LIST, rank, numbers),
                                 make_group(a, PICKLE_LIST, rank, numbers + rank)};
    pickle_value *call[] = {make_text(a, PICKLE_NAME, "torch._utils._rebuild_tensor"),
                            make_group(a, PICKLE_LIST, COUNT_OF(arguments), arguments)};
    return make_group(a, PICKLE_CALL, COUNT_OF(call), call);
}

static trga_status read_tensor(keyed_tensor *tensor, archive *a) {
    pickle_value *record = NULL;
    pickle_value *numbers[2 * TRGA_MAX_RANK + 1] = {NULL};
    const char *key = NULL;
    uint64_t rank = 0;
    TRY(pickle_read(&record, a->pickles, a->in));
    TRY(number_at(&tensor->key, record, 0));
    TRY(key_at(&key, a, record, 1));
    TRY(cursor_number(a->in, &rank, 4));
    TRY(cursor_skip(a->in, 4));
    const torch_storage *storage = storages_find(a->storages, key);
    if (storage == NULL || rank > TRGA_MAX_RANK) {
        return malformed();
    }
    for (uint64_t i = 0; i <= 2 * rank; i++) {
        uint64_t number = 0;
        TRY(cursor_number(a->in, &number, 8));
        numbers[i] = make(a, (pickle_value){PICKLE_INTEGER, .integer = (int64_t)number});
    }
    tensor->call = make_call(a, storage, (int)rank, numbers);
    return a->out_of_memory ? TRGA_ERROR_MEMORY : TRGA_OK;
}

static int by_key(const void *left, const void *right) {
    int64_t a = ((const keyed_tensor *)left)->key;
    int64_t b = ((const keyed_tensor *)right)->key;
    return (a > b) - (a < b);
}

/* Turns each reference to a tensor, whose key is a number or its digits, into the tensor. */
static void resolve_references(archive *a) {
    qsort(a->tensors, (size_t)a->tensor_count, sizeof *a->tensors, by_key);
    for (int i = 0; i < a->pickles->persistent.count; i++) {
        pickle_value *reference = a->pickles->persistent.items[i];
        const char *digits = pickle_text(reference->items[0], PICKLE_TEXT);
        keyed_tensor wanted = {.key = -1};
        if (!pickle_size(&wanted.key, reference->items[0]) && digits != NULL) {
            wanted.key = strtoll(digits, NULL, 10);
        }
        const keyed_tensor *found =
            bsearch(&wanted, a->tensors, (size_t)a->tensor_count, sizeof wanted, by_key);
        if (found != NULL) {
            *reference = *found->call;
        }
    }
}

trga_status torch_tar_read(pickle_value **root, torch_storages *storages, pickle_reader *pickles,
                           file_cursor *in) {
    archive a = {pickles, in, in->end, .storages = storages};
    int64_t count = 0;
    TRY(read_storages(&a));
    TRY(enter_records(&count, &a, "tensors"));
    if (count > STATE_DICT_MAX_ENTRIES) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it has more than the limit of %d tensors; save the state dict alone",
                    STATE_DICT_MAX_ENTRIES);
    }
    a.tensors = arena_allocate(pickles->memory, (size_t)count, sizeof *a.tensors);
    if (a.tensors == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (; a.tensor_count < count; a.tensor_count++) {
        TRY(read_tensor(&a.tensors[a.tensor_count], &a));
    }
    TRY(enter(&a, "pickle"));
    TRY(pickle_read(root, pickles, in));
    resolve_references(&a);
    return TRGA_OK;
}
