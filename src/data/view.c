/* Datasets that are views of others: the two parts of a split, and a join. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/philox.h"
#include "base/shape.h"
#include "data/dataset.h"

/* The view borrows the names of `first`, which it keeps alive. */
static trga_status view_create(trga_dataset **view, const char *name, trga_dataset *first,
                               int64_t size) {
    TRY(dataset_create(view, name, first->fields, first->field_count, size));
    for (int i = 0; i < first->field_count; i++) {
        (*view)->fields[i].data = NULL;
    }
    (*view)->parts[0] = dataset_retain(first);
    (*view)->class_count = first->class_count;
    (*view)->class_names = first->class_names;
    (*view)->preprocessing = first->preprocessing;
    (*view)->tokenizer = first->tokenizer;
    (*view)->pixels = first->pixels;
    (*view)->is_costly = first->is_costly;
    (*view)->is_running = first->is_running;
    return TRGA_OK;
}

/* ---- Split ---------------------------------------------------------------------------------- */

typedef struct candidate {
    int64_t label;
    uint64_t lot;
    int64_t index;
} candidate;

static int by_label_then_lot(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    if (a->label != b->label) {
        return a->label < b->label ? -1 : 1;
    }
    if (a->lot != b->lot) {
        return a->lot < b->lot ? -1 : 1;
    }
    return a->index < b->index ? -1 : 1;
}

/* Lines the samples up class by class, at random within each, and marks `count` of them at even
 * intervals. So the total is exact, and each class is within one sample of its share. */
static trga_status mark_held_out(bool *held_out, const trga_dataset *data, int64_t count,
                                 uint64_t seed) {
    candidate *line = NULL;
    TRY(ALLOCATE(line, data->size));
    uint64_t key = philox_key(seed, RANDOM_SPLIT, 0);
    int labels = dataset_class_field(data);
    for (int64_t i = 0; i < data->size; i++) {
        line[i] = (candidate){.lot = philox_u64(key, (uint64_t)i), .index = i};
        line[i].label = labels >= 0 ? dataset_label(data, labels, i) : 0;
    }
    qsort(line, (size_t)data->size, sizeof *line, by_label_then_lot);

    int64_t owed = data->size / 2; /* in units of 1 / size samples */
    for (int64_t i = 0; i < data->size; i++) {
        owed += count;
        held_out[line[i].index] = owed >= data->size;
        owed %= data->size;
    }
    memory_free(line);
    return TRGA_OK;
}

/* The `size` samples whose mark is `wanted`, in their order. */
static trga_status select_part(trga_dataset **part, trga_dataset *whole, const bool *marks,
                               bool wanted, int64_t size) {
    TRY(view_create(part, whole->name, whole, size));
    int64_t *indices = arena_allocate(&(*part)->memory, (size_t)size, sizeof *indices);
    if (indices == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    (*part)->indices = indices;
    for (int64_t i = 0; i < whole->size; i++) {
        if (marks[i] == wanted) {
            *indices++ = i;
        }
    }
    return TRGA_OK;
}

static trga_status split(trga_dataset **training, trga_dataset **validation, trga_dataset *whole,
                         bool *held_out, int64_t count, uint64_t seed) {
    TRY(mark_held_out(held_out, whole, count, seed));
    TRY(select_part(training, whole, held_out, false, whole->size - count));
    return select_part(validation, whole, held_out, true, count);
}

/* Neighbouring pieces of a text are too alike for one to test what was learned from the other. */
static trga_status split_off_end(trga_dataset **training, trga_dataset **validation,
                                 trga_dataset *whole, int64_t count) {
    TRY(view_create(training, whole->name, whole, whole->size - count));
    TRY(view_create(validation, whole->name, whole, count));
    (*validation)->first = whole->size - count;
    return TRGA_OK;
}

trga_status trga_dataset_split(trga_dataset **training, trga_dataset **validation,
                               trga_dataset *dataset, double fraction, uint64_t seed) {
    REQUIRE(training);
    REQUIRE(validation);
    *training = *validation = NULL;
    REQUIRE(dataset);
    if (!(fraction > 0 && fraction < 1)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the fraction to hold out is %g; it must be between 0 and 1, such as 0.1",
                    fraction);
    }
    int64_t count = llround(fraction * (double)dataset->size);
    if (count == 0 || count == dataset->size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: holding out %g of its %" PRId64
                    " samples leaves none to %s on; choose a %s fraction",
                    dataset->name, fraction, dataset->size, count == 0 ? "validate" : "train",
                    count == 0 ? "larger" : "smaller");
    }
    bool *held_out = NULL;
    TRY(dataset->is_running ? TRGA_OK : ALLOCATE(held_out, dataset->size));
    trga_status status = dataset->is_running
                             ? split_off_end(training, validation, dataset, count)
                             : split(training, validation, dataset, held_out, count, seed);
    memory_free(held_out);
    if (status != TRGA_OK) {
        trga_dataset_free(*training);
        trga_dataset_free(*validation);
        *training = *validation = NULL;
    }
    return status;
}

/* ---- Join ----------------------------------------------------------------------------------- */

static short_text field_text(const trga_field *field) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%s \"%s\", %s %s",
                field->is_target ? "target" : "input", field->name, trga_dtype_name(field->dtype),
                shape_text(&field->shape).chars);
    return text;
}

static trga_status check_alike(const trga_dataset *a, const trga_dataset *b) {
    if (a->field_count != b->field_count) {
        return FAIL(TRGA_ERROR_INVALID, "one has %d fields and the other %d", a->field_count,
                    b->field_count);
    }
    for (int i = 0; i < a->field_count; i++) {
        const trga_field *x = &a->fields[i];
        const trga_field *y = &b->fields[i];
        if (strcmp(x->name, y->name) != 0 || x->is_target != y->is_target || x->dtype != y->dtype ||
            !shape_equal(&x->shape, &y->shape)) {
            return FAIL(TRGA_ERROR_INVALID, "one has the %s, where the other has the %s",
                        field_text(x).chars, field_text(y).chars);
        }
    }
    if (a->class_count > 0 && b->class_count > 0 && a->class_count != b->class_count) {
        return FAIL(TRGA_ERROR_INVALID, "one has %" PRId64 " classes and the other %" PRId64,
                    a->class_count, b->class_count);
    }
    for (int64_t i = 0; a->class_names && b->class_names && i < a->class_count; i++) {
        if (strcmp(a->class_names[i], b->class_names[i]) != 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "class %" PRId64 " is \"%s\" in one and \"%s\" in the other", i,
                        a->class_names[i], b->class_names[i]);
        }
    }
    if (a->tokenizer && b->tokenizer && strcmp(a->tokenizer, b->tokenizer) != 0) {
        return FAIL(TRGA_ERROR_INVALID, "they have different tokenizers");
    }
    if (a->preprocessing && b->preprocessing && strcmp(a->preprocessing, b->preprocessing) != 0) {
        return FAIL(TRGA_ERROR_INVALID, "one is preprocessed as %s and the other as %s",
                    a->preprocessing, b->preprocessing);
    }
    return TRGA_OK;
}

trga_status trga_dataset_join(trga_dataset **joined, trga_dataset *first, trga_dataset *second) {
    REQUIRE(joined);
    *joined = NULL;
    REQUIRE(first);
    REQUIRE(second);
    trga_status status = check_alike(first, second);
    if (status != TRGA_OK) {
        error_prefix("cannot join %s and %s", first->name, second->name);
        return status;
    }
    char name[ERROR_MESSAGE_SIZE / 2] = "";
    bool same_name = strcmp(first->name, second->name) == 0;
    text_append(name, sizeof name, "%s%s%s", first->name, same_name ? "" : " with ",
                same_name ? "" : second->name);
    TRY(view_create(joined, name, first, first->size + second->size));

    trga_dataset *view = *joined;
    view->parts[1] = dataset_retain(second);
    view->is_costly |= second->is_costly;
    view->is_running &= second->is_running;
    view->class_count = view->class_count > 0 ? view->class_count : second->class_count;
    view->class_names = view->class_names != NULL ? view->class_names : second->class_names;
    if (second->pixels.channels == 0) { /* else it scales alike, having the same preprocessing */
        view->pixels = (pixel_scale){0};
    }
    view->preprocessing = view->preprocessing != NULL ? view->preprocessing : second->preprocessing;
    return TRGA_OK;
}
