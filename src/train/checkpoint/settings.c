#include "train/checkpoint/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/hash.h"
#include "data/dataset.h"
#include "formats/model_file.h"
#include "ops/attention.h"
#include "runtime/company.h"
#include "train/checkpoints.h"
#include "train/trainer.h"

/* ---- Describing ---- */

static json_t *hash_text(uint64_t hash) {
    return json_sprintf("%016" PRIx64, hash);
}

/* As an object where it is one, so that a difference is named by its member. */
static json_t *embedded(const char *text) {
    json_t *object = NULL;
    if (text == NULL) {
        return json_null();
    }
    trga_status status = json_parse(&object, JSON_OBJECT, text, strlen(text), "");
    return status == TRGA_ERROR_INVALID ? json_string(text) : object;
}

static json_t *describe_data(const trga_dataset *data) {
    if (data == NULL) {
        return json_null();
    }
    return json_pack("{sI so so}", "samples", (json_int_t)trga_dataset_size(data), "preprocessing",
                     embedded(trga_dataset_preprocessing(data)), "fingerprint",
                     hash_text(dataset_fingerprint(data)));
}

static json_t *describe_parameters(const fit *f) {
    const definition *d = f->model->definition;
    const bool *trained = trainer_job(f->trainer)->stages->trained;
    json_t *parameters = json_object();
    for (int i = 0; i < d->parameter_count; i++) {
        const trga_tensor_info *info = &d->parameters[i].info;
        const char *kind = trained[i] ? "trained" : "frozen";
        json_t *entry = json_sprintf("%s %s", info->is_statistic ? "statistic" : kind,
                                     shape_text(&info->shape).chars);
        if (json_object_set_new(parameters, info->name, entry) != 0) {
            json_decref(parameters);
            return NULL;
        }
    }
    return parameters;
}

/* Rounded as people write them. */
static json_t *describe_dropout(const definition *d) {
    json_t *rates = json_array();
    for (const node *n = d->graph->first; n != NULL; n = n->next) {
        if (n->op == &op_dropout || n->op == &op_attention) {
            const dropout_attributes *dropout =
                n->op == &op_dropout ? n->attributes
                                     : &((const attention_attributes *)n->attributes)->dropout;
            double rate = dropout->probability;
            rates = json_appended(rates, json_real(round(rate * 1e6) / 1e6));
        }
    }
    return rates;
}

static json_t *describe_model(const fit *f) {
    const definition *d = f->model->definition;
    return json_pack("{ss? ss? so si so so}", "architecture",
                     trga_model_metadata(f->model, MODEL_KEY_ARCHITECTURE), "quantization",
                     quantization_name(d->quantization), "config",
                     embedded(trga_model_metadata(f->model, MODEL_KEY_CONFIG)), "parameter_count",
                     d->parameter_count, "parameters", describe_parameters(f), "dropout",
                     describe_dropout(d));
}

static json_t *describe_loss(const definition *d) {
    json_t *smoothing = json_array();
    uint64_t hash = 0;
    for (const entropy_options *o = d->entropies; o < d->entropies + d->entropy_count; o++) {
        if (o->label_smoothing != 0) {
            smoothing = json_appended(smoothing, json_real(o->label_smoothing));
        }
        if (o->class_weights >= 0) {
            const variable *v = &d->constants[o->class_weights];
            hash = XXH64(v->data, (size_t)shape_elements(&v->info.shape) * sizeof(float), hash);
        }
    }
    return json_pack("{so so}", "class_weights", hash != 0 ? hash_text(hash) : json_null(),
                     "label_smoothing", smoothing);
}

static json_t *describe_recipe(const update_rule *rule) {
    static const char *const optimizers[] = {"sgd", "adam", "adamw"};
    static const char *const schedules[] = {"constant", "cosine", "linear", "step"};
    const trga_recipe *r = &rule->recipe;
    json_t *milestones = json_array();
    for (int i = 0; i < r->milestone_count; i++) {
        milestones = json_appended(milestones, json_integer(rule->milestones[i]));
    }
    return json_pack("{sI ss sf sf sb sf sf sf sf sf ss so sf sI sb}", "batch_size",
                     (json_int_t)r->batch_size, "optimizer", optimizers[r->optimizer], "lr", r->lr,
                     "momentum", r->momentum, "nesterov", r->nesterov, "beta1", r->beta1, "beta2",
                     r->beta2, "epsilon", r->epsilon, "weight_decay", r->weight_decay, "clip_norm",
                     r->clip_norm, "schedule", schedules[r->schedule], "milestones", milestones,
                     "gamma", r->gamma, "warmup_steps", (json_int_t)r->warmup_steps,
                     "decay_matrices_only", r->decay_matrices_only);
}

static json_t *describe_validation(const trga_fit_options *o) {
    static const char *const metrics[] = {[TRGA_METRIC_LOSS] = "loss",
                                          [TRGA_METRIC_ACCURACY] = "accuracy",
                                          [TRGA_METRIC_MACRO_F1] = "macro_f1"};
    return json_pack("{so sI sI ss ss sI}", "data", describe_data(o->validation), "eval_every",
                     (json_int_t)o->eval_every, "eval_samples", (json_int_t)o->eval_samples, "keep",
                     o->keep_best ? "best" : "last", "best_metric", metrics[o->best_metric],
                     "patience", (json_int_t)o->patience);
}

/* Causes come before what follows from them, as the seed does before the split. */
trga_status run_settings_describe(json_t **settings, const fit *f) {
    *settings =
        json_pack("{so so sb so so so sf so}", "seed", json_sprintf("%" PRIu64, f->model->seed),
                  "data", describe_data(f->batches.data), "shuffle", !f->options.no_shuffle,
                  "model", describe_model(f), "loss", describe_loss(f->model->definition), "recipe",
                  describe_recipe(&f->rule), "prune", f->options.prune, "validation",
                  describe_validation(&f->options));
    return *settings != NULL ? TRGA_OK : json_out_of_memory();
}

/* ---- Comparing ---- */

static short_text value_text(const json_t *setting) {
    if (setting == NULL || json_is_null(setting) ||
        (json_is_array(setting) && json_array_size(setting) == 0)) {
        return (short_text){"none"};
    }
    short_text text = {""};
    if (json_is_string(setting)) {
        text_append(text.chars, sizeof text.chars, "%s", json_string_value(setting));
        return text;
    }
    size_t length = json_dumpb(setting, text.chars, sizeof text.chars - 1,
                               JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return length < sizeof text.chars ? text : (short_text){"(too long to show)"};
}

static short_text member_name(const char *object, const char *key) {
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "%s%s%s", object, *object != '\0' ? "." : "", key);
    return name;
}

/* Its depth is that of `present`, which is not from the file. */
static trga_status compare(json_t *saved, const json_t *present, const char *name) {
    if (!json_is_object(saved) || !json_is_object(present)) {
        if (json_equal(saved, present)) {
            return TRGA_OK;
        }
        if (strstr(name, "data.fingerprint") != NULL) { /* whose digits would tell nothing */
            return FAIL(TRGA_ERROR_INVALID,
                        "the run's %s has changed, so the samples, their labels, the split or the "
                        "augmentation have; restore them, or train in another folder",
                        name);
        }
        return FAIL(TRGA_ERROR_INVALID,
                    "the run's %s was %s and is now %s; restore it, or train in another folder",
                    name, value_text(saved).chars, value_text(present).chars);
    }
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(saved, key, member) {
        TRY(compare(member, json_object_get(present, key), member_name(name, key).chars));
    }
    return TRGA_OK;
}

trga_status run_settings_compare(json_t *saved, const json_t *present) {
    return compare(saved, present, "");
}

/* ---- Between processes ---- */

static trga_status agree(json_t *setting, const char *name) {
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(setting, key, member) {
        TRY(agree(member, member_name(name, key).chars));
    }
    if (json_is_object(setting)) {
        return TRGA_OK;
    }
    return world_agree(name, value_text(setting).chars);
}

/* A round trip for each setting is made only to name a difference that their digests show. */
static trga_status agree_on_all(json_t *settings, uint64_t *digests, const trga_model *model) {
    char *text = NULL;
    TRY(json_print(&text, settings, JSON_COMPACT));
    uint64_t own = mix_text(0, text);
    memory_free(text);
    TRY(world_all_gather(digests, &own, sizeof own, "the run's settings"));
    for (int rank = 0; rank < company_size(model); rank++) {
        if (digests[rank] != own) {
            TRY(agree(settings, ""));
            return FAIL(TRGA_ERROR_INVALID,
                        "the settings of rank %d differ slightly from this one's", rank);
        }
    }
    return TRGA_OK;
}

trga_status run_settings_agree(const fit *f) {
    json_t *settings = NULL;
    uint64_t *digests = NULL;
    trga_status status = run_settings_describe(&settings, f);
    status = status == TRGA_OK ? ALLOCATE(digests, company_size(f->model)) : status;
    status = status == TRGA_OK ? agree_on_all(settings, digests, f->model) : status;
    memory_free(digests);
    json_decref(settings);
    return status;
}
