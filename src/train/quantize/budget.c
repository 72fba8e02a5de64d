/* A weight's sensitivity is how far the outputs move when it alone is quantized. That is far less
 * noisy than an accuracy, so it needs few samples. Accuracy then decides how many stay in float. */
#include "train/quantize/budget.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "train/evaluate.h"
#include "train/quantize/convert.h"
#include "train/quantize/watch.h"

enum { SENSITIVITY_SAMPLES = 64, MOST_KEPT_OUTPUTS = 1 << 24 };

typedef struct candidate {
    int parameter;
    double sensitivity;
} candidate;

typedef struct search {
    trga_model *asker, *source;
    quantization kind;
    const trga_quantize_options *options;
    double least_accuracy;
    candidate *weights; /* the most sensitive first, once they are measured */
    int count;
    bool *in_float; /* by parameter */

    /* The first outputs of the model with nothing quantized, and a run's distance from them. */
    float *exact;
    int64_t seen;
    bool has_exact;
    double error;
} search;

/* With the weights of that range in INT8. */
static trga_status convert(trga_model **made, const search *s, range quantized) {
    for (int i = 0; i < s->count; i++) {
        s->in_float[s->weights[i].parameter] =
            i < quantized.first || i >= quantized.first + quantized.count;
    }
    return model_convert(made, s->source, s->kind, s->in_float);
}

/* ---- Sensitivity ---- */

static trga_status compare(const float *values, int64_t count, int output, const job *j,
                           void *user) {
    (void)output;
    (void)j;
    search *s = user;
    for (int64_t i = 0; i < count && s->seen < MOST_KEPT_OUTPUTS; i++, s->seen++) {
        s->exact[s->seen] = s->has_exact ? s->exact[s->seen] : values[i];
        double distance = (double)values[i] - s->exact[s->seen];
        s->error += isfinite(distance) ? distance * distance : 0;
    }
    return TRGA_OK;
}

static trga_status measure(search *s, range quantized) {
    trga_model *trial = NULL;
    TRY(convert(&trial, s, quantized));
    s->seen = 0;
    s->error = 0;
    trga_status status = watch_model(trial, &(watch){.data = s->options->tuning,
                                                     .samples = SENSITIVITY_SAMPLES,
                                                     .batch_size = s->options->batch_size,
                                                     .use = {.purpose = PURPOSE_PREDICT},
                                                     .asker = s->asker,
                                                     .see = compare,
                                                     .user = s});
    trga_model_free(trial);
    s->has_exact = true;
    return status;
}

static int by_sensitivity(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    return a->sensitivity != b->sensitivity ? (a->sensitivity < b->sensitivity ? 1 : -1)
                                            : a->parameter - b->parameter;
}

static trga_status rank_weights(search *s) {
    TRY(ALLOCATE(s->exact, MOST_KEPT_OUTPUTS));
    TRY(measure(s, (range){0, 0}));
    for (int i = 0; i < s->count; i++) {
        TRY(measure(s, (range){i, 1}));
        s->weights[i].sensitivity = s->error;
    }
    qsort(s->weights, (size_t)s->count, sizeof *s->weights, by_sensitivity);
    return TRGA_OK;
}

/* ---- Accuracy ---- */

static trga_status score(double *accuracy, trga_model *model, const search *s) {
    trga_scores scores;
    TRY(evaluate_once(&scores, NULL, model, s->options->tuning, s->options->batch_size, s->asker));
    *accuracy = scores.accuracy;
    return TRGA_OK;
}

/* Replaces `best` by the model with the first `kept` weights in float, if that is good enough. */
static trga_status try_keeping(bool *enough, trga_model **best, const search *s, int kept) {
    trga_model *trial = NULL;
    double accuracy = 0;
    TRY(convert(&trial, s, (range){kept, s->count - kept}));
    trga_status status = score(&accuracy, trial, s);
    *enough = status == TRGA_OK && accuracy >= s->least_accuracy;
    trga_model_free(*enough ? *best : trial);
    *best = *enough ? trial : *best;
    if (status == TRGA_OK) {
        log_line(TRGA_LOG_INFO, "with %d of %d layers in float the accuracy is %.2f%%, %s %.2f%%",
                 kept, s->count, 100 * accuracy, *enough ? "not below" : "below",
                 100 * s->least_accuracy);
    }
    return status;
}

/* Doubles and then bisects, since few are usually enough. */
static trga_status find_fewest(trga_model **best, search *s) {
    bool enough = false;
    TRY(try_keeping(&enough, best, s, 0));
    if (enough) {
        return TRGA_OK;
    }
    TRY(rank_weights(s));
    int too_few = 0;
    int plenty = s->count;
    while (plenty - too_few > 1) {
        int kept = (int)min_i64(max_i64(2 * (int64_t)too_few, 1), (too_few + plenty) / 2);
        TRY(try_keeping(&enough, best, s, kept));
        *(enough ? &plenty : &too_few) = kept;
    }
    return *best != NULL ? TRGA_OK
                         : FAIL(TRGA_ERROR_OUT_OF_REACH,
                                "no layer can be INT8 within a drop of %g points; allow more, or "
                                "train with quantization in the loop",
                                100 * s->options->max_drop);
}

static trga_status set_up(search *s) {
    definition *all = NULL;
    TRY(model_define_quantized(&all, s->source, s->kind, NULL));
    trga_status status = ALLOCATE(s->weights, all->parameter_count);
    for (int i = 0; status == TRGA_OK && i < all->parameter_count; i++) {
        if (all->parameters[i].scales > 0) {
            s->weights[s->count++].parameter = i;
        }
    }
    status = status == TRGA_OK ? ALLOCATE(s->in_float, all->parameter_count) : status;
    definition_free(all);
    TRY(status);
    TRY(score(&s->least_accuracy, s->asker, s));
    s->least_accuracy -= s->options->max_drop + 1e-12; /* so that rounding fails no exact fit */
    return TRGA_OK;
}

trga_status quantize_within_budget(trga_model **made, trga_model *model, trga_model *source,
                                   quantization kind, const trga_quantize_options *options) {
    search s = {.asker = model, .source = source, .kind = kind, .options = options};
    trga_status status = set_up(&s);
    status = status == TRGA_OK ? find_fewest(made, &s) : status;
    memory_free(s.weights);
    memory_free(s.in_float);
    memory_free(s.exact);
    return status;
}
