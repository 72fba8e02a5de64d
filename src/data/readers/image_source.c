/* A dataset over part of an index. It holds the labels, and decodes an image each time it is read.
 */
#include "data/readers/image_source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"
#include "formats/image.h"

enum { IMAGE, LABEL, FIELD_COUNT };

typedef struct image_state {
    image_part part;
    preprocessing preprocessing;
} image_state;

file_path image_part_path(const image_part *part) {
    const char *root = part->index->root;
    file_path below = path_format("%.*s", (int)part->skip - 1, part->entries[0].name);
    return part->skip == 0 ? path_format("%s", root) : path_join(root, below.chars);
}

/* ---- Reading -------------------------------------------------------------------------------- */

typedef trga_status (*image_use)(const uint8_t *file, size_t size, void *user);

static trga_status use_entry(const image_part *part, int64_t index, image_use use, void *user) {
    char *bytes = NULL;
    size_t size = 0;
    TRY(image_entry_read(&bytes, &size, part->index, &part->entries[index]));
    trga_status status = use((const uint8_t *)bytes, size, user);
    memory_free(bytes);
    if (status != TRGA_OK) {
        error_prefix("%s", image_entry_path(part->index, &part->entries[index]).chars);
    }
    return status;
}

trga_status advise_on_bad_image(trga_status status) {
    if (status != TRGA_OK && status != TRGA_ERROR_MEMORY) {
        error_set("%s; replace it, or pass --skip-bad to leave such files out",
                  trga_error_message());
    }
    return status;
}

typedef struct sample_request {
    void *to;
    const preprocessing *preprocessing;
    const sample_context *context;
} sample_request;

static trga_status make_sample(const uint8_t *file, size_t size, void *user) {
    const sample_request *request = user;
    return preprocess_file(request->to, request->preprocessing, file, size, request->context);
}

static trga_status read_image(const trga_dataset *source, void *const *fields, int64_t index,
                              const sample_context *context) {
    const image_state *state = source->state;
    sample_request request = {fields[IMAGE], &state->preprocessing, context};
    return advise_on_bad_image(use_entry(&state->part, index, make_sample, &request));
}

static trga_status measure(const uint8_t *file, size_t size, void *measured) {
    return image_measure(measured, file, size);
}

/* An image that cannot be measured is reported when it is read. */
trga_shape image_part_shape(const image_part *part) {
    const int64_t probes = min_i64(part->count, 32);
    image largest = {.width = 1, .height = 1};
    for (int64_t i = 0; i < probes; i++) {
        image measured = {0};
        if (use_entry(part, i * part->count / probes, measure, &measured) == TRGA_OK &&
            measured.width * measured.height > largest.width * largest.height) {
            largest = measured;
        }
    }
    return TRGA_SHAPE(1, largest.height, largest.width);
}

/* ---- Bad images ----------------------------------------------------------------------------- */

typedef struct inspection {
    image_part *part;
    _Atomic int64_t next;
} inspection;

static trga_status try_decoding(const uint8_t *file, size_t size, void *user) {
    (void)user;
    image decoded;
    TRY(image_decode(&decoded, file, size, IMAGE_MOST_SHRINK));
    memory_free(decoded.pixels);
    return TRGA_OK;
}

static void *mark_bad(void *argument) {
    inspection *all = argument;
    for (int64_t i = all->next++; i < all->part->count; i = all->next++) {
        all->part->entries[i].is_bad = use_entry(all->part, i, try_decoding, NULL) != TRGA_OK;
    }
    return NULL;
}

/* Threads only find the suspects. Those are tried again here, so warnings come in order. */
trga_status image_part_drop_bad(image_part *part) {
    inspection all = {.part = part};
    pthread_t helpers[MOST_READING_THREADS];
    int64_t wanted = min_i64(system_core_count(), MOST_READING_THREADS) - 1;
    int started = 0;
    while (started < wanted && thread_start(&helpers[started], mark_bad, &all) == TRGA_OK) {
        started++;
    }
    mark_bad(&all);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }

    int64_t kept = 0;
    for (int64_t i = 0; i < part->count; i++) {
        trga_status status =
            part->entries[i].is_bad ? use_entry(part, i, try_decoding, NULL) : TRGA_OK;
        if (status == TRGA_ERROR_MEMORY) {
            return status;
        }
        if (status == TRGA_OK) {
            part->entries[kept++] = part->entries[i];
        } else {
            log_line(TRGA_LOG_WARNING, "skipped %s", trga_error_message());
        }
    }
    if (kept == 0) {
        return FAIL(TRGA_ERROR_INVALID, "%s: none of its images can be read; replace them",
                    image_part_path(part).chars);
    }
    if (kept < part->count) {
        log_line(TRGA_LOG_WARNING, "%s: skipped %" PRId64 " of %" PRId64 " images",
                 image_part_path(part).chars, part->count - kept, part->count);
    }
    part->count = kept;
    return TRGA_OK;
}

/* ---- Labels --------------------------------------------------------------------------------- */

typedef struct named_class {
    const char *name;
    int64_t label;
} named_class;

static int by_name(const void *a, const void *b) {
    return strcmp(((const named_class *)a)->name, ((const named_class *)b)->name);
}

static trga_status find_label(int64_t *label, const char *folder, const named_class *sorted,
                              const class_list *classes) {
    const named_class *found = bsearch(&(named_class){.name = folder}, sorted,
                                       (size_t)classes->count, sizeof *sorted, by_name);
    if (found == NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the folder \"%s\" is none of the %" PRId64
                    " classes%s%s, such as \"%s\"; rename "
                    "or remove it, or name every class with --classes",
                    folder, classes->count, classes->path != NULL ? " in " : "",
                    classes->path != NULL ? classes->path : "", classes->names[0]);
    }
    if ((found > sorted && by_name(found - 1, found) == 0) ||
        (found + 1 < sorted + classes->count && by_name(found + 1, found) == 0)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the folder \"%s\" has the name of more than one class; give each class a name "
                    "of its own with --classes",
                    folder);
    }
    *label = found->label;
    return TRGA_OK;
}

static trga_status find_labels(int64_t *labels, const image_part *part, const class_list *classes) {
    named_class *sorted = NULL;
    TRY(ALLOCATE(sorted, classes->count));
    for (int64_t i = 0; i < classes->count; i++) {
        sorted[i] = (named_class){classes->names[i], i};
    }
    qsort(sorted, (size_t)classes->count, sizeof *sorted, by_name);
    trga_status status = TRGA_OK;
    for (int64_t i = 0; i < part->count && status == TRGA_OK; i++) {
        const char *name = part->entries[i].name + part->skip;
        size_t length = strcspn(name, "/");
        if (i > 0 && strncmp(name, part->entries[i - 1].name + part->skip, length + 1) == 0) {
            labels[i] = labels[i - 1];
        } else {
            status = find_label(&labels[i], path_format("%.*s", (int)length, name).chars, sorted,
                                classes);
        }
    }
    memory_free(sorted);
    if (status != TRGA_OK) {
        error_prefix("%s", image_part_path(part).chars);
    }
    return status;
}

/* ---- The dataset ---------------------------------------------------------------------------- */

/* Names and sizes stand for contents, which would take too long to read. */
static uint64_t identify(const image_part *part) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < part->count; i++) {
        const char *name = part->entries[i].name + part->skip;
        hash = XXH3_64bits_withSeed(name, strlen(name), hash + part->entries[i].size);
    }
    return hash;
}

static void release_state(void *state) {
    image_index_release(((image_state *)state)->part.index);
}

trga_status image_source_create(trga_dataset **created, const image_part *part,
                                const preprocessing *p, const class_list *classes) {
    const trga_field fields[FIELD_COUNT] = {
        [IMAGE] = TRGA_FIELD(.name = "image", .dtype = TRGA_F32, .shape = p->shape),
        [LABEL] = TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64),
    };
    file_path name = path_is_folder(part->index->root) ? image_part_path(part)
                                                       : path_format("%s", part->index->root);
    TRY(dataset_create(created, name.chars, fields, FIELD_COUNT, part->count));
    trga_dataset *data = *created;
    int64_t *labels = arena_allocate(&data->memory, (size_t)part->count, sizeof *labels);
    image_state *state = arena_copy(&data->memory, &(image_state){*part, *p}, 1, sizeof *state);
    data->preprocessing = arena_copy_string(&data->memory, p->text);
    if (labels == NULL || state == NULL || data->preprocessing == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    state->preprocessing.text = data->preprocessing;
    atomic_fetch_add(&part->index->references, 1);
    data->state = state;
    data->release = release_state;
    data->read = read_image;
    data->pixels = p->scale;
    data->pixels.channels = (int)p->shape.dims[0];
    data->is_costly = true;
    data->identity = identify(part);
    data->augment = p->augment;
    data->fields[LABEL].data = labels;
    TRY(classes_assign(data, classes));
    return find_labels(labels, part, classes);
}
