#include "train/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/versioned.h"
#include "runtime/company.h"
#include "runtime/tensor.h"
#include "train/agreement.h"
#include "train/batches.h"

typedef struct tally {
    int64_t actual, predicted, correct;
} tally;

enum { PREDICTED, ACTUAL, LABEL_KINDS };

struct evaluator {
    trga_model *model;
    batch_source batches;
    job *job;
    float *totals;       /* of a batch: its loss, then its counts */
    int64_t class_count; /* the rest is for a classifier */
    trga_tensor *outputs[LABEL_KINDS];
    int64_t *labels[LABEL_KINDS];
    tally *classes;
    int64_t *confusion; /* or NULL */
};

static trga_status set_up(evaluator *e, trga_dataset *data, int64_t rows, bool with_confusion) {
    TRY(batches_open(&e->batches, e->model, data, rows));
    batch_dims largest = batches_largest(&e->batches);
    bool is_training = e->model->references > 1; /* and has better uses for its memory */
    TRY(job_create(&e->job, e->model,
                   &(job_use){.purpose = PURPOSE_EVALUATE,
                              .bytes = e->batches.bytes,
                              .prepares = !is_training}));
    TRY(job_reserve(e->job, largest));
    TRY(ALLOCATE(e->totals, 1 + e->job->stages->count_count));
    for (int kind = 0; e->class_count > 0 && kind < LABEL_KINDS; kind++) {
        tensor_type type = job_output_type(e->job, kind, largest);
        TRY(trga_tensor_create(&e->outputs[kind], trga_model_device(e->model, 0), type.dtype,
                               type.shape, NULL));
        TRY(ALLOCATE(e->labels[kind], shape_elements(&type.shape)));
    }
    if (with_confusion && e->class_count > 0 && e->class_count <= MOST_CONFUSED_CLASSES &&
        e->outputs[ACTUAL]->bytes == (size_t)largest.rows * sizeof(int64_t)) {
        TRY(ALLOCATE(e->confusion, e->class_count * e->class_count));
    }
    return ALLOCATE(e->classes, e->class_count);
}

trga_status evaluator_create(evaluator **created, trga_model *model, trga_dataset *data,
                             int64_t rows, bool with_confusion) {
    TRY(ALLOCATE(*created, 1));
    **created = (evaluator){.model = model, .class_count = trga_model_class_count(model)};
    trga_status status = set_up(*created, data, rows, with_confusion);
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
        for (int kind = 0; kind < LABEL_KINDS; kind++) {
            trga_tensor_free(e->outputs[kind]);
            memory_free(e->labels[kind]);
        }
        memory_free(e->totals);
        memory_free(e->classes);
        memory_free(e->confusion);
        memory_free(e);
    }
}

static trga_status tally_batch(evaluator *e, batch_dims size) {
    for (int kind = 0; kind < LABEL_KINDS; kind++) {
        TRY(trga_tensor_read(e->outputs[kind], e->labels[kind], e->outputs[kind]->bytes));
    }
    tensor_type type = job_output_type(e->job, ACTUAL, size);
    for (int64_t i = 0, count = shape_elements(&type.shape); i < count; i++) {
        int64_t actual = e->labels[ACTUAL][i];
        int64_t predicted = e->labels[PREDICTED][i];
        if (actual >= 0 && actual < e->class_count) {
            e->classes[actual].actual++;
            e->classes[actual].correct += actual == predicted;
            e->classes[predicted].predicted++;
            if (e->confusion != NULL) {
                e->confusion[actual * e->class_count + predicted]++;
            }
        } else if (actual != TRGA_IGNORE_LABEL) {
            return FAIL(TRGA_ERROR_INVALID,
                        "a label is %" PRId64 ", but the model's run from 0 to %" PRId64, actual,
                        e->class_count - 1);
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

/* A batch weighs in with all that its means are taken over, or with its rows if it has none. */
static trga_status read_loss(double *loss, double *weight, evaluator *e, int64_t rows) {
    int counts = e->job->stages->count_count;
    TRY(job_read(e->job, e->totals, LOSS_HOME, COUNT_HOME(counts).offset));
    double own = counts > 0 ? 0 : (double)rows;
    for (int i = 1; i <= counts; i++) {
        own += e->totals[i];
    }
    *loss += e->totals[0] * own;
    *weight += own;
    return TRGA_OK;
}

trga_status evaluator_run(trga_scores *scores, double *recall, evaluator *e, trga_model *asker) {
    int64_t count = batches_per_epoch(&e->batches);
    TRY(job_reserve(e->job, batches_largest(&e->batches))); /* which settles how it is cut */
    TRY(batches_start(&e->batches, e->job, 0, (range){0, count}));
    memset(e->classes, 0, (size_t)e->class_count * sizeof(tally));
    if (e->confusion != NULL) {
        memset(e->confusion, 0, (size_t)(e->class_count * e->class_count) * sizeof *e->confusion);
    }
    *scores = (trga_scores){.size = sizeof *scores};
    double loss = 0;
    double weight = 0;
    for (int64_t i = 0; i < count; i++) {
        feed batch = {.outputs = e->outputs};
        TRY(model_heed_interrupt(asker));
        TRY(batches_next(&batch, &e->batches));
        TRY(job_run(e->job, &batch));
        TRY(read_loss(&loss, &weight, e, batch.size.rows));
        if (e->class_count > 0) {
            TRY(tally_batch(e, batch.size));
        }
        scores->samples += batch.size.rows;
    }
    scores->loss = ratio(loss, weight);
    score_classes(scores, recall, e);
    return TRGA_OK;
}

const int64_t *evaluator_confusion(const evaluator *e) {
    return e->confusion;
}

static trga_status evaluate(trga_scores *scores, double *recall, trga_model *model,
                            trga_dataset *data, int64_t rows, trga_model *asker) {
    TRY(agree_on_model(model));
    TRY(agree_on_data(model, "data", data));
    TRY(agree_on_count(model, "batch_size", rows));
    TRY(agree_on_weights(model));
    TRY(check_class_names(model, data));
    evaluator *e = NULL;
    TRY(evaluator_create(&e, model, data, rows, false));
    trga_status status = evaluator_run(scores, recall, e, asker);
    evaluator_free(e);
    return status;
}

trga_status evaluate_once(trga_scores *scores, double *recall, trga_model *model,
                          trga_dataset *data, int64_t rows, trga_model *asker) {
    pthread_mutex_lock(&model->turn);
    trga_status status = company_settle(model, evaluate(scores, recall, model, data, rows, asker),
                                        "the end of an evaluation");
    pthread_mutex_unlock(&model->turn);
    return status;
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
    if (o.recall != NULL && trga_model_class_count(model) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "the model is not a classifier, so it has no recall");
    }
    trga_scores found;
    int64_t rows = o.batch_size > 0 ? o.batch_size : USUAL_BATCH_SIZE;
    TRY(evaluate_once(&found, o.recall, model, data, rows, model));
    return RESULT_WRITE(scores, &found);
}
