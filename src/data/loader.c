/* One thread fills a ring of batches, and the caller empties it. */
#include "data/loader.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "base/thread.h"
#include "data/dataset.h"
#include "data/sampler.h"

/* One in the caller's hands, one ready, and one being made. */
enum { RING_SIZE = 3 };

typedef struct slot {
    host_batch batch;
    int64_t *samples;
    void **columns;
} slot;

struct loader {
    trga_dataset *data;
    loader_options options;
    arena memory;
    slot ring[RING_SIZE];
    void **scratch;      /* for each field, room for one sample */
    void **destinations; /* for each field, where the source writes the present sample */

    pthread_t thread;
    atomic_bool stopping;
    monitor lock;     /* guards what follows */
    int64_t made;     /* batches */
    int64_t released; /* batches that the caller is done with */
    int64_t taken;
    saved_error failure; /* of batch `made` */
    bool ended;          /* the thread has made its last batch */
    bool stalled;        /* it has missed a deadline */
    bool abandoned;      /* it is stuck in a source, and frees the loader if it ever returns */
};

static int64_t slot_count(const loader_options *options) {
    return min_i64(RING_SIZE, options->batch_count);
}

static int64_t slot_rows(const trga_dataset *data, const loader_options *options) {
    return min_i64(options->batch_size, data->size);
}

static size_t row_bytes(const trga_dataset *data, loader_column column) {
    return (size_t)shape_elements(&data->fields[column.field].shape) * dtype_size(column.dtype);
}

uint64_t loader_bytes(const trga_dataset *data, const loader_options *options) {
    uint64_t row = sizeof(int64_t);
    for (int c = 0; c < options->column_count; c++) {
        row = add_saturating(row, row_bytes(data, options->columns[c]));
    }
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(row, (uint64_t)(slot_count(options) * slot_rows(data, options)),
                               &bytes)) {
        return UINT64_MAX;
    }
    for (int f = 0; f < data->field_count; f++) {
        bytes = add_saturating(bytes, field_bytes(&data->fields[f]));
    }
    return bytes;
}

/* ---- Making batches ------------------------------------------------------------------------- */

static void *cell(const loader *l, const slot *into, int column, int64_t row) {
    size_t bytes = row_bytes(l->data, l->options.columns[column]);
    return (char *)into->columns[column] + (size_t)row * bytes;
}

/* A field that is wanted in its own type is made in place. */
static trga_status read_sample(loader *l, const slot *into, int64_t row, const trga_dataset *source,
                               int64_t index) {
    for (int f = 0; f < source->field_count; f++) {
        l->destinations[f] = l->scratch[f];
    }
    for (int c = 0; c < l->options.column_count; c++) {
        loader_column column = l->options.columns[c];
        if (column.dtype == source->fields[column.field].dtype) {
            l->destinations[column.field] = cell(l, into, c, row);
        }
    }
    trga_status status = source->read(source, l->destinations, index, into->batch.epoch);
    if (status != TRGA_OK) {
        error_prefix("%s: sample %" PRId64, source->name, index);
    }
    return status;
}

static trga_status make_row(loader *l, const slot *into, int64_t row) {
    int64_t index = into->samples[row];
    const trga_dataset *source = dataset_locate(l->data, &index);
    if (source->read != NULL) {
        TRY(read_sample(l, into, row, source, index));
    }
    for (int c = 0; c < l->options.column_count; c++) {
        loader_column column = l->options.columns[c];
        const trga_field *field = &source->fields[column.field];
        const void *from =
            field->data != NULL ? field_sample(field, index) : l->destinations[column.field];
        void *to = cell(l, into, c, row);
        if (to != from) {
            dtype_convert(to, column.dtype, from, field->dtype, shape_elements(&field->shape));
        }
    }
    return TRGA_OK;
}

static trga_status make_batch(loader *l, int64_t number) {
    int64_t size = l->data->size;
    int64_t per_epoch = ceil_div(size, l->options.batch_size);
    int64_t place = l->options.first_batch + number;
    int64_t first = place % per_epoch * l->options.batch_size;
    slot *into = &l->ring[number % RING_SIZE];
    into->batch.epoch = l->options.first_epoch + place / per_epoch;
    into->batch.rows = min_i64(l->options.batch_size, size - first);

    sampler order = sampler_for_epoch(size, l->options.seed, into->batch.epoch);
    for (int64_t row = 0; row < into->batch.rows && !atomic_load(&l->stopping); row++) {
        into->samples[row] = l->options.shuffle ? sampler_at(&order, first + row) : first + row;
        TRY(make_row(l, into, row));
    }
    return TRGA_OK;
}

static void destroy(loader *l) {
    monitor_destroy(&l->lock);
    trga_dataset_free(l->data);
    arena_release(&l->memory);
    memory_free(l);
}

static void *make_batches(void *argument) {
    loader *l = argument;
    monitor_lock(&l->lock);
    while (!atomic_load(&l->stopping) && l->made < l->options.batch_count &&
           l->failure.status == TRGA_OK) {
        if (l->made - l->released == RING_SIZE) {
            monitor_wait(&l->lock);
            continue;
        }
        monitor_unlock(&l->lock);
        trga_status status = make_batch(l, l->made);
        monitor_lock(&l->lock);
        error_save(&l->failure, status);
        l->made += status == TRGA_OK;
        monitor_notify(&l->lock);
    }
    l->ended = true;
    bool abandoned = l->abandoned;
    monitor_notify(&l->lock);
    monitor_unlock(&l->lock);
    if (abandoned) {
        destroy(l);
    }
    return NULL;
}

/* ---- The caller's side ---------------------------------------------------------------------- */

static trga_status allocate_slot(loader *l, slot *s) {
    size_t rows = (size_t)slot_rows(l->data, &l->options);
    s->samples = arena_allocate(&l->memory, rows, sizeof *s->samples);
    s->columns = arena_allocate(&l->memory, (size_t)l->options.column_count, sizeof(void *));
    if (s->samples == NULL || s->columns == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int c = 0; c < l->options.column_count; c++) {
        s->columns[c] = arena_allocate(&l->memory, rows, row_bytes(l->data, l->options.columns[c]));
        if (s->columns[c] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    s->batch = (host_batch){.samples = s->samples, .columns = (const void *const *)s->columns};
    return TRGA_OK;
}

static trga_status allocate_buffers(loader *l) {
    size_t field_count = (size_t)l->data->field_count;
    l->options.columns = arena_copy(&l->memory, l->options.columns, (size_t)l->options.column_count,
                                    sizeof(loader_column));
    l->scratch = arena_allocate(&l->memory, field_count, sizeof(void *));
    l->destinations = arena_allocate(&l->memory, field_count, sizeof(void *));
    if (l->options.columns == NULL || l->scratch == NULL || l->destinations == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (size_t f = 0; f < field_count; f++) {
        l->scratch[f] = arena_allocate(&l->memory, 1, field_bytes(&l->data->fields[f]));
        if (l->scratch[f] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    for (int64_t s = 0; s < slot_count(&l->options); s++) {
        TRY(allocate_slot(l, &l->ring[s]));
    }
    return TRGA_OK;
}

trga_status loader_create(loader **created, trga_dataset *data, const loader_options *options) {
    *created = NULL;
    loader *l = NULL;
    TRY(ALLOCATE(l, 1));
    trga_status status = monitor_init(&l->lock, false);
    if (status != TRGA_OK) {
        memory_free(l);
        return status;
    }
    l->data = dataset_retain(data);
    l->options = *options;
    status = allocate_buffers(l);
    if (status == TRGA_OK) {
        status = thread_start(&l->thread, make_batches, l);
    }
    if (status != TRGA_OK) {
        destroy(l);
        return status;
    }
    *created = l;
    return TRGA_OK;
}

/* With the lock held, waits until the thread has made `count` batches, ended, or stalled. */
static void await_batches(loader *l, int64_t count) {
    double seconds = l->options.timeout;
    while (l->made < count && !l->ended && !l->stalled) {
        l->stalled = !monitor_wait_for(&l->lock, &seconds) && l->made < count && !l->ended;
    }
}

static trga_status explain_absence(const loader *l) {
    TRY(error_restore(&l->failure));
    if (l->ended) {
        return FAIL(TRGA_ERROR_INTERNAL, "the loader was asked for a batch after its last");
    }
    return FAIL(TRGA_ERROR_IO,
                "%s: batch %" PRId64 " was not ready after %g seconds; see what its reader is "
                "waiting for, or raise the timeout",
                l->data->name, l->taken + 1, l->options.timeout);
}

trga_status loader_next(const host_batch **batch, loader *l) {
    monitor_lock(&l->lock);
    l->released = l->taken;
    monitor_notify(&l->lock);
    await_batches(l, l->taken + 1);
    bool ready = l->made > l->taken;
    trga_status status = ready ? TRGA_OK : explain_absence(l);
    *batch = ready ? &l->ring[l->taken++ % RING_SIZE].batch : NULL;
    monitor_unlock(&l->lock);
    return status;
}

void loader_free(loader *l) {
    if (l == NULL) {
        return;
    }
    pthread_t thread = l->thread;
    monitor_lock(&l->lock);
    atomic_store(&l->stopping, true);
    monitor_notify(&l->lock);
    await_batches(l, INT64_MAX);
    bool abandoned = l->abandoned = !l->ended;
    monitor_unlock(&l->lock);
    if (abandoned) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        destroy(l);
    }
}
