#include "train/quantize/watch.h"

#include "runtime/pieces.h"
#include "runtime/tensor.h"
#include "train/batches.h"

/* Of a batch's outputs, unless one sample has more. */
enum { MOST_OUTPUT_BYTES = 64 << 20 };

typedef struct watcher {
    const watch *asked;
    batch_source batches;
    job *job;
    trga_tensor **outputs;
    int output_count;
    float *host; /* room for the largest */
} watcher;

/* The most that divides the samples, so that none is left out or added. */
static int64_t choose_rows(const watcher *w, int64_t samples) {
    uint64_t row_bytes = 1;
    for (int i = port_count(w->job) - w->job->stages->output_count; i < port_count(w->job); i++) {
        row_bytes += port_row_bytes(w->job, i, w->batches.options.longest);
    }
    int64_t rows = min_i64(w->batches.options.batch_size, (int64_t)(MOST_OUTPUT_BYTES / row_bytes));
    rows = max_i64(min_i64(rows, samples), 1);
    while (samples % rows != 0 && samples < trga_dataset_size(w->asked->data)) {
        rows--;
    }
    return rows;
}

static trga_status allocate_outputs(watcher *w, const trga_model *model) {
    int64_t largest = 0;
    w->outputs = memory_allocate((size_t)w->job->stages->output_count, sizeof(trga_tensor *));
    TRY(w->outputs != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    for (; w->output_count < w->job->stages->output_count; w->output_count++) {
        tensor_type type = job_output_type(w->job, w->output_count, batches_largest(&w->batches));
        TRY(trga_tensor_create(&w->outputs[w->output_count], trga_model_device(model, 0),
                               type.dtype, type.shape, NULL));
        largest = max_i64(largest, shape_elements(&type.shape));
    }
    return ALLOCATE(w->host, largest);
}

static trga_status show_batch(const watcher *w, batch_dims size) {
    for (int i = 0; i < w->output_count; i++) {
        tensor_type type = job_output_type(w->job, i, size);
        if (type.dtype == TRGA_F32) {
            TRY(trga_tensor_read(w->outputs[i], w->host, w->outputs[i]->bytes));
            TRY(w->asked->see(w->host, shape_elements(&type.shape), i, w->job, w->asked->user));
        }
    }
    return TRGA_OK;
}

static trga_status run(watcher *w, trga_model *model) {
    TRY(batches_open(&w->batches, model, w->asked->data, w->asked->batch_size));
    job_use use = w->asked->use;
    use.bytes = w->batches.bytes;
    TRY(job_create(&w->job, model, &use));
    int64_t samples = min_i64(w->asked->samples, trga_dataset_size(w->asked->data));
    w->batches.options.batch_size = choose_rows(w, samples);
    w->batches.options.shuffle = true;
    int64_t count = ceil_div(samples, w->batches.options.batch_size);
    TRY(job_reserve(w->job, batches_largest(&w->batches)));
    TRY(allocate_outputs(w, model));
    TRY(batches_start(&w->batches, w->job, 0, (range){0, count}));
    for (int64_t i = 0; i < count; i++) {
        feed batch = {.outputs = w->outputs};
        TRY(model_heed_interrupt(w->asked->asker));
        TRY(batches_next(&batch, &w->batches));
        TRY(job_run(w->job, &batch));
        TRY(show_batch(w, batch.size));
    }
    return TRGA_OK;
}

trga_status watch_model(trga_model *model, const watch *asked) {
    watcher w = {.asked = asked};
    trga_status status = run(&w, model);
    batches_close(&w.batches);
    job_free(w.job);
    for (int i = 0; i < w.output_count; i++) {
        trga_tensor_free(w.outputs[i]);
    }
    memory_free((void *)w.outputs);
    memory_free(w.host);
    return status;
}
