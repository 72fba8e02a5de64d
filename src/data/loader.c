/* Workers fill a ring of batches, and the caller empties it. A batch is cut into as many tasks as
 * there are workers, and tasks are claimed in order. */
#include "data/loader.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/philox.h"
#include "base/shape.h"
#include "base/system.h"
#include "base/thread.h"
#include "data/dataset.h"
#include "data/sampler.h"

/* One in the caller's hands, one ready, and one being made. */
enum { RING_SIZE = 3 };

typedef struct slot {
    host_batch batch;
    int64_t *samples;
    void **columns;
    int tasks_done;
} slot;

typedef struct worker {
    loader *owner;
    pthread_t thread;
    void **scratch;      /* for each field, room for one sample */
    void **destinations; /* for each field, where the source writes the present sample */
} worker;

struct loader {
    trga_dataset *data;
    loader_options options;
    arena memory;
    slot ring[RING_SIZE];
    worker workers[MOST_READING_THREADS];
    int started; /* workers */

    atomic_bool stopping;
    monitor lock;              /* guards what follows */
    int64_t claimed;           /* tasks */
    int64_t ordered;           /* batches, */
    int64_t orders[RING_SIZE]; /* and the numbers of the latest */
    int64_t made;              /* batches */
    int64_t released;          /* batches that the caller is done with */
    int64_t taken;
    saved_error failure; /* of the earliest task that failed, whichever was seen first */
    int64_t failed_task;
    int running;    /* workers */
    bool stalled;   /* they have missed a deadline */
    bool abandoned; /* some are stuck in a source, and the last to return frees the loader */
};

static int thread_count(const trga_dataset *data, const loader_options *options) {
    int wanted = options->threads > 0 ? options->threads
                 : data->is_costly    ? system_core_count()
                                      : 1;
    return (int)min_i64(wanted, MOST_READING_THREADS);
}

static int64_t slot_count(const loader_options *options) {
    return min_i64(RING_SIZE, options->batch_count);
}

static int64_t slot_rows(const trga_dataset *data, const loader_options *options) {
    int64_t rows = min_i64(options->batch_size, data->size);
    row_share share = options->share;
    if (share.places <= 1) {
        return rows;
    }
    range largest = range_share(ceil_div(rows, max_i64(share.parts, 1)), share.places, share.place,
                                share.shares);
    return min_i64(rows, largest.count * max_i64(share.parts, 1));
}

int64_t loader_padded_length(int64_t length) {
    int64_t multiple = 8;
    while (multiple * 16 <= length) {
        multiple *= 2;
    }
    return round_up(length, multiple);
}

static int64_t row_elements(const trga_dataset *data, loader_column column, int64_t length) {
    const trga_shape *shape = &data->fields[column.field].shape;
    return column.is_sequence ? length * shape_product(shape, 1, shape->rank)
                              : shape_elements(shape);
}

static size_t row_bytes(const trga_dataset *data, loader_column column, int64_t length) {
    return (size_t)row_elements(data, column, length) * dtype_size(column.dtype);
}

uint64_t loader_bytes(const trga_dataset *data, const loader_options *options) {
    uint64_t row = sizeof(int64_t);
    for (int c = 0; c < options->column_count; c++) {
        row = add_saturating(row, row_bytes(data, options->columns[c], options->longest));
    }
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(row, (uint64_t)(slot_count(options) * slot_rows(data, options)),
                               &bytes)) {
        return UINT64_MAX;
    }
    uint64_t threads = (uint64_t)thread_count(data, options);
    for (int f = 0; f < data->field_count; f++) {
        bytes = add_saturating(bytes, threads * field_bytes(&data->fields[f]));
    }
    return bytes;
}

/* ---- Making batches ------------------------------------------------------------------------- */

static void *cell(const loader *l, const slot *into, int column, int64_t row) {
    size_t bytes = row_bytes(l->data, l->options.columns[column], into->batch.length);
    return (char *)into->columns[column] + (size_t)row * bytes;
}

/* A field that is wanted whole and in its own type is made in place. */
static trga_status read_sample(worker *w, const slot *into, int64_t row, const trga_dataset *source,
                               int64_t index) {
    const loader *l = w->owner;
    for (int f = 0; f < source->field_count; f++) {
        w->destinations[f] = w->scratch[f];
    }
    for (int c = 0; c < l->options.column_count; c++) {
        loader_column column = l->options.columns[c];
        bool as_bytes = l->options.wants_bytes && column.field == 0;
        if (as_bytes ||
            (!column.is_sequence && column.dtype == source->fields[column.field].dtype)) {
            w->destinations[column.field] = cell(l, into, c, row);
        }
    }
    sample_context context = {.epoch = into->batch.epoch,
                              .training = l->options.training,
                              .wants_bytes = l->options.wants_bytes};
    context.random_key =
        philox_u64(philox_key(l->options.seed, RANDOM_AUGMENT, (uint64_t)context.epoch),
                   (uint64_t)into->samples[row]);
    trga_status status = source->read(source, w->destinations, index, &context);
    if (status != TRGA_OK) {
        error_prefix("%s: sample %" PRId64, source->name, index);
    }
    return status;
}

static trga_status make_row(worker *w, const slot *into, int64_t row) {
    const loader *l = w->owner;
    int64_t index = into->samples[row];
    const trga_dataset *source = dataset_locate(l->data, &index);
    if (source->read != NULL) {
        TRY(read_sample(w, into, row, source, index));
    }
    for (int c = 0; c < l->options.column_count; c++) {
        loader_column column = l->options.columns[c];
        const trga_field *field = &source->fields[column.field];
        const void *from =
            field->data != NULL ? field_sample(field, index) : w->destinations[column.field];
        void *to = cell(l, into, c, row);
        if (to != from) {
            dtype_convert(to, column.dtype, from, field->dtype,
                          row_elements(l->data, column, into->batch.length));
        }
    }
    return TRGA_OK;
}

static int64_t sample_at(const loader_options *options, const sampler *order, int64_t position) {
    return options->shuffle ? sampler_at(order, position) : position;
}

/* Chooses a batch's samples, and with them its size. */
static void begin_batch(loader *l, int64_t number) {
    const loader_options *o = &l->options;
    slot *into = &l->ring[number % RING_SIZE];
    number = o->on_demand ? l->orders[number % RING_SIZE] : number;
    int64_t per_epoch = ceil_div(l->data->size, o->batch_size);
    int64_t start = (o->first_batch + number) % per_epoch * o->batch_size;
    into->batch.epoch = o->first_epoch + (o->first_batch + number) / per_epoch;
    into->batch.rows = min_i64(o->batch_size, l->data->size - start);
    sampler order = sampler_for_epoch(l->data->size, o->seed, into->batch.epoch);
    int64_t length = o->shortest;
    for (int64_t at = start; at < start + into->batch.rows && length < o->longest; at++) {
        length = max_i64(length, dataset_length(l->data, sample_at(o, &order, at), o->longest));
    }
    into->batch.own_rows = 0;
    int64_t parts = min_i64(max_i64(o->share.parts, 1), into->batch.rows);
    for (int64_t i = 0; i < parts; i++) {
        range part = range_part(into->batch.rows, parts, i);
        range own = range_share(part.count, (int)max_i64(o->share.places, 1), o->share.place,
                                o->share.shares);
        for (int64_t row = own.first; row < own.first + own.count; row++) {
            into->samples[into->batch.own_rows++] = sample_at(o, &order, start + part.first + row);
        }
    }
    into->batch.length = min_i64(loader_padded_length(length), o->longest);
}

static trga_status run_task(worker *w, int64_t task) {
    loader *l = w->owner;
    const slot *into = &l->ring[task / l->options.threads % RING_SIZE];
    range rows = range_part(into->batch.own_rows, l->options.threads, task % l->options.threads);
    for (int64_t row = rows.first; row < rows.first + rows.count && !atomic_load(&l->stopping);
         row++) {
        TRY(make_row(w, into, row));
    }
    return TRGA_OK;
}

/* With the lock held, waits for a free slot. False if there is nothing more to do. */
static bool claim_task(loader *l, int64_t *task) {
    for (;;) {
        int64_t number = l->claimed / l->options.threads;
        if (atomic_load(&l->stopping) || number == l->options.batch_count ||
            l->failure.status != TRGA_OK) {
            return false;
        }
        if (number - l->released < RING_SIZE && (!l->options.on_demand || number < l->ordered)) {
            if (l->claimed % l->options.threads == 0) {
                begin_batch(l, number);
            }
            *task = l->claimed++;
            return true;
        }
        monitor_wait(&l->lock);
    }
}

/* With the lock held. */
static void finish_task(loader *l, int64_t task, trga_status status) {
    if (status == TRGA_OK) {
        l->ring[task / l->options.threads % RING_SIZE].tasks_done++;
    } else if (l->failure.status == TRGA_OK || task < l->failed_task) {
        l->failure.status = TRGA_OK;
        error_save(&l->failure, status);
        l->failed_task = task;
    }
    while (l->ring[l->made % RING_SIZE].tasks_done == l->options.threads) {
        l->ring[l->made++ % RING_SIZE].tasks_done = 0;
    }
    monitor_notify(&l->lock);
}

static void destroy(loader *l) {
    monitor_destroy(&l->lock);
    trga_dataset_free(l->data);
    arena_release(&l->memory);
    memory_free(l);
}

static void *work(void *argument) {
    worker *w = argument;
    loader *l = w->owner;
    monitor_lock(&l->lock);
    for (int64_t task = 0; claim_task(l, &task);) {
        monitor_unlock(&l->lock);
        trga_status status = run_task(w, task);
        monitor_lock(&l->lock);
        finish_task(l, task, status);
    }
    bool is_heir = --l->running == 0 && l->abandoned;
    monitor_notify(&l->lock);
    monitor_unlock(&l->lock);
    if (is_heir) {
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
        s->columns[c] = arena_allocate(
            &l->memory, rows, row_bytes(l->data, l->options.columns[c], l->options.longest));
        if (s->columns[c] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    s->batch = (host_batch){.samples = s->samples, .columns = (const void *const *)s->columns};
    return TRGA_OK;
}

static trga_status allocate_worker(loader *l, worker *w) {
    size_t field_count = (size_t)l->data->field_count;
    w->owner = l;
    w->scratch = arena_allocate(&l->memory, field_count, sizeof(void *));
    w->destinations = arena_allocate(&l->memory, field_count, sizeof(void *));
    if (w->scratch == NULL || w->destinations == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (size_t f = 0; f < field_count; f++) {
        w->scratch[f] = arena_allocate(&l->memory, 1, field_bytes(&l->data->fields[f]));
        if (w->scratch[f] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    return TRGA_OK;
}

static trga_status start(loader *l) {
    row_share *share = &l->options.share;
    if (share->shares != NULL &&
        (share->shares =
             arena_copy(&l->memory, share->shares, (size_t)share->places, sizeof(int))) == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    l->options.columns = arena_copy(&l->memory, l->options.columns, (size_t)l->options.column_count,
                                    sizeof(loader_column));
    if (l->options.columns == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t s = 0; s < slot_count(&l->options); s++) {
        TRY(allocate_slot(l, &l->ring[s]));
    }
    while (l->started < l->options.threads) {
        worker *w = &l->workers[l->started];
        TRY(allocate_worker(l, w));
        TRY(thread_start(&w->thread, work, w));
        l->started++;
        l->running++;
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
    l->options.threads = thread_count(data, options);
    monitor_lock(&l->lock);
    status = start(l);
    monitor_unlock(&l->lock);
    if (status != TRGA_OK) {
        loader_free(l);
        return status;
    }
    *created = l;
    return TRGA_OK;
}

/* With the lock held, waits until the workers have made `count` batches, ended, or stalled. */
static void await_batches(loader *l, int64_t count) {
    double seconds = l->options.timeout;
    while (l->made < count && l->running > 0 && !l->stalled) {
        l->stalled = !monitor_wait_for(&l->lock, &seconds) && l->made < count && l->running > 0;
    }
}

static trga_status explain_absence(const loader *l) {
    TRY(error_restore(&l->failure));
    if (l->running == 0) {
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

void loader_order(loader *l, int64_t number) {
    monitor_lock(&l->lock);
    l->orders[l->ordered++ % RING_SIZE] = number;
    monitor_notify(&l->lock);
    monitor_unlock(&l->lock);
}

void loader_free(loader *l) {
    if (l == NULL) {
        return;
    }
    monitor_lock(&l->lock);
    atomic_store(&l->stopping, true);
    monitor_notify(&l->lock);
    await_batches(l, INT64_MAX);
    bool abandoned = l->abandoned = l->running > 0;
    for (int w = 0; abandoned && w < l->started; w++) {
        pthread_detach(l->workers[w].thread);
    }
    monitor_unlock(&l->lock);
    if (!abandoned) {
        for (int w = 0; w < l->started; w++) {
            pthread_join(l->workers[w].thread, NULL);
        }
        destroy(l);
    }
}
