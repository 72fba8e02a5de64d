#include "train/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/versioned.h"
#include "runtime/tensor.h"
#include "train/batches.h"

typedef struct tally {
    int64_t actual, predicted, correct;
} tally;

struct evaluator {
    trga_model *model;
    batch_source batches;
    job *job;
    int64_t class_count; /* the rest is for a classifier */
    trga_tensor *predicted;
    int64_t *predicted_on_host;
    tally *classes;
};

static trga_status set_up(evaluator *e, trga_dataset *data, int64_t batch_size) {
    TRY(batches_open(&e->batches, e->model, data, batch_size));
    batch_size = e->batches.options.batch_size;
    TRY(job_create(&e->job, e->model, PURPOSE_EVALUATE, NULL));
    TRY(job_reserve(e->job, batch_size));
    if (e->class_count > 0) {
        tensor_type type = job_output_type(e->job, 0, batch_size);
        TRY(trga_tensor_create(&e->predicted, trga_model_device(e->model, 0), type.dtype,
                               type.shape, NULL));
        TRY(ALLOCATE(e->predicted_on_host, shape_elements(&type.shape)));
    }
    return ALLOCATE(e->classes, e->class_count);
}

trga_status evaluator_create(evaluator **created, trga_model *model, trga_dataset *data,
                             int64_t batch_size) {
    TRY(ALLOCATE(*created, 1));
    **created = (evaluator){.model = model, .class_count = trga_model_class_count(model)};
    trga_status status = set_up(*created, data, batch_size);
    if (status != TRGA_OK) {
        evaluator_free(*created);
        *created = NULL;
    }
    return status;
}

void evaluator_free(evaluator *e) {
    if (e != NULL) {
        batches_close(&e->batches);
        job_free(e->job);
        trga_tensor_free(e->predicted);
        memory_free(e->predicted_on_host);
        memory_free(e->classes);
        memory_free(e);
    }
}

static trga_status tally_batch(evaluator *e, const feed *batch) {
    TRY(trga_tensor_read(e->predicted, e->predicted_on_host, e->predicted->bytes));
    const int64_t *labels = batch->host[e->model->definition->label_input];
    int64_t count = batch->rows * shape_product(&e->predicted->shape, 1, e->predicted->shape.rank);
    for (int64_t i = 0; i < count; i++) {
        if (labels[i] != TRGA_IGNORE_LABEL) {
            e->classes[labels[i]].actual++;
            e->classes[labels[i]].correct += labels[i] == e->predicted_on_host[i];
            e->classes[e->predicted_on_host[i]].predicted++;
        }
    }
    return TRGA_OK;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : NAN;
}

static void score_classes(trga_scores *scores, double *recall, const evaluator *e) {
    tally all = {0};
    double f1_sum = 0;
    double present = 0;
    for (int64_t i = 0; i < e->class_count; i++) {
        const tally *t = &e->classes[i];
        all.actual += t->actual;
        all.correct += t->correct;
        if (t->actual + t->predicted > 0) {
            f1_sum += 2 * (double)t->correct / (double)(t->actual + t->predicted);
            present++;
        }
        if (recall != NULL) {
            recall[i] = ratio((double)t->correct, (double)t->actual);
        }
    }
    scores->accuracy = ratio((double)all.correct, (double)all.actual);
    scores->macro_f1 = ratio(f1_sum, present);
}

/* A loss that is one mean weighs in with that mean's count, which makes the result the mean over
 * the whole dataset. Any other loss weighs in with the batch's rows. */
static trga_status read_loss(double *loss, double *weight, evaluator *e, int64_t rows) {
    bool one_mean = e->job->stages.count_count == 1;
    float totals[2] = {0, (float)rows};
    TRY(job_read(e->job, totals, LOSS_HOME, (one_mean ? 2 : 1) * sizeof(float)));
    *loss += (double)totals[0] * totals[1];
    *weight += totals[1];
    return TRGA_OK;
}

trga_status evaluator_run(trga_scores *scores, double *recall, evaluator *e) {
    int64_t count = batches_per_epoch(&e->batches);
    TRY(batches_start(&e->batches, count, false));
    memset(e->classes, 0, (size_t)e->class_count * sizeof(tally));
    *scores = (trga_scores){.size = sizeof *scores};
    double loss = 0;
    double weight = 0;
    for (int64_t i = 0; i < count; i++) {
        feed batch = {.outputs = &e->predicted};
        TRY(batches_next(&batch, &e->batches));
        TRY(job_run(e->job, &batch));
        TRY(read_loss(&loss, &weight, e, batch.rows));
        if (e->class_count > 0) {
            TRY(tally_batch(e, &batch));
        }
        scores->samples += batch.rows;
    }
    scores->loss = ratio(loss, weight);
    score_classes(scores, recall, e);
    return TRGA_OK;
}

trga_status trga_evaluate(trga_scores *scores, trga_model *model, trga_dataset *data,
                          const trga_evaluate_options *options) {
    enum { USUAL_BATCH_SIZE = 256 };
    REQUIRE(scores);
    REQUIRE(model);
    REQUIRE(data);
    TRY(versioned_check(scores));
    trga_evaluate_options o;
    TRY(OPTIONS_READ(&o, options));
    if (o.batch_size < 0) {
        return FAIL(TRGA_ERROR_INVALID, "the batch size is %" PRId64 "; it must be 1 or more",
                    o.batch_size);
    }
    evaluator *e = NULL;
    TRY(evaluator_create(&e, model, data, o.batch_size > 0 ? o.batch_size : USUAL_BATCH_SIZE));
    trga_scores found;
    trga_status status = evaluator_run(&found, o.recall, e);
    evaluator_free(e);
    return status == TRGA_OK ? RESULT_WRITE(scores, &found) : status;
}
