/* The inside of a dataset.
 *
 * A dataset is a source of samples, or a view of other datasets. A source holds a field as an array
 * if the field's `data` is set, and makes the others on request. So labels can be checked and
 * stratified without decoding a single image. Once built, a dataset never changes. */
#ifndef TRIGA_DATA_DATASET_H
#define TRIGA_DATA_DATASET_H

#include <stdatomic.h>

#include "base/memory.h"
#include "ops/pixel_scale.h"
#include "triga/data.h"

enum { MOST_READING_THREADS = 16 };

/* Why a sample is being read. */
typedef struct sample_context {
    int64_t epoch;
    bool training;       /* only then may it be augmented */
    uint64_t random_key; /* for Philox; it follows from the seed, the epoch and the sample */
    bool wants_bytes;    /* for field 0, from a source that has `pixels` */
} sample_context;

/* Writes each field that the source does not hold to `fields[i]`. Several threads may call it at
 * once. A failure's message need not name the source or the sample. */
typedef trga_status (*source_read_fn)(const trga_dataset *source, void *const *fields,
                                      int64_t index, const sample_context *context);

struct trga_dataset {
    atomic_int references;
    arena memory; /* holds all that the dataset owns, but for what `release` frees */

    const char *name;
    int64_t size;
    trga_field *fields;
    int field_count;
    int64_t class_count;            /* 0 if unknown */
    const char *const *class_names; /* NULL, or one per class */
    const char *preprocessing;      /* a JSON object (see docs/formats.md), or NULL */
    const char *tokenizer;          /* the text of its tokenizer.json, or NULL */
    pixel_scale pixels;             /* if field 0 is made from bytes, and can be read as those */
    trga_augment augment;
    bool is_costly;  /* its samples take long enough to make to be worth several threads */
    bool is_running; /* its samples are consecutive pieces of one text */

    /* A source. */
    source_read_fn read;          /* NULL if it holds every field */
    void (*release)(void *state); /* may be NULL */
    void *state;
    uint64_t identity; /* a hash of what decides the fields that it does not hold */

    /* Of a source of sequences, else NULL: how far along their first dimension a sample's fields
     * are more than padding. It is cheap, and the same in every epoch. A batch for TRGA_SEQUENCE
     * is cut off a little after its longest sample. */
    int64_t (*length)(const trga_dataset *source, int64_t index);

    /* A view: its sample i is sample `indices[i]`, or else `first` + i, of its parts laid end to
     * end. */
    trga_dataset *parts[2];
    const int64_t *indices;
    int64_t first;
};

/* Checks and copies the fields; the caller then makes it a source or a view. */
trga_status dataset_create(trga_dataset **created, const char *name, const trga_field *fields,
                           int field_count, int64_t size);

/* Takes a reference, which trga_dataset_free gives back. */
trga_dataset *dataset_retain(trga_dataset *data);

/* The source behind a sample. Changes `index` to the sample's number there. */
const trga_dataset *dataset_locate(const trga_dataset *data, int64_t *index);

/* A sample's length, or `otherwise` if its source is not one of sequences. */
static inline int64_t dataset_length(const trga_dataset *data, int64_t index, int64_t otherwise) {
    const trga_dataset *source = dataset_locate(data, &index);
    return source->length != NULL ? source->length(source, index) : otherwise;
}

/* Of one sample. */
size_t field_bytes(const trga_field *field);

/* Where a source holds a sample's field. */
const void *field_sample(const trga_field *field, int64_t index);

/* The first target that is held and is one integer, or -1; and a sample's value of it. */
int dataset_class_field(const trga_dataset *data);
int64_t dataset_label(const trga_dataset *data, int field, int64_t index);

/* Refuses a label that is neither a class nor TRGA_IGNORE_LABEL, naming its source and sample.
 * Labels that are made on request, as a callback's are, pass unseen. */
trga_status dataset_check_labels(const trga_dataset *data, int field, int64_t class_count);

/* Changes with the samples, their number, labels, split or preprocessing, but not with where they
 * lie. It decodes nothing, and cannot see what a callback makes. */
uint64_t dataset_fingerprint(const trga_dataset *data);

/* For messages. */
const char *dataset_name(const trga_dataset *data);

#endif
