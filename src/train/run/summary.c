#include "train/summary.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/utf8.h"
#include "formats/model_file.h"
#include "runtime/company.h"
#include "train/run/folder.h"
#include "train/trainer.h"
#include "triga/report.h"

enum { MOST_CONFUSION_CELLS = 50000 };

typedef struct rank_account {
    char device[sizeof((device *)NULL)->name];
    rank_times times; /* NaN until they are gathered */
} rank_account;

/* ---- Ranks ---------------------------------------------------------------------------------- */

trga_status summary_prepare(fit *f) {
    return ALLOCATE(f->accounts, team_total(f->model->team));
}

static rank_times times_of(const fit *f, int rank) {
    double exchanging = team_rank(f->model->team, rank)->waited - f->waited_otherwise[rank] +
                        (has_company(f->model) ? f->council.waited : 0);
    double loading = fit_is_async(f) ? servers_loading_seconds(trainer_servers(f->trainer), rank)
                                     : f->batches.waited;
    return (rank_times){{[TIME_COMPUTE] = fmax(f->state.progress.seconds - exchanging - loading, 0),
                         [TIME_COMMUNICATION] = exchanging,
                         [TIME_DATA] = loading}};
}

/* Between processes, each has one rank. */
static trga_status gather(fit *f, bool with_times) {
    for (int rank = 0; rank < team_size(f->model->team); rank++) {
        rank_account own = {.times =
                                with_times ? times_of(f, rank) : (rank_times){{NAN, NAN, NAN}}};
        (void)snprintf(own.device, sizeof own.device, "%s", trga_model_device(f->model, rank));
        TRY(company_gather(f->accounts + rank, f->model, &own, sizeof own, "the ranks' times"));
    }
    return TRGA_OK;
}

trga_status summary_gather_times(fit *f) {
    return gather(f, true);
}

/* ---- JSON. Each of these gives NULL for lack of memory. ------------------------------------- */

static json_t *figure(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *describe_ranks(const fit *f) {
    const trga_device_options *options = team_options(f->model->team);
    json_t *list = json_array();
    for (int rank = 0; rank < team_total(f->model->team) && f->accounts->device[0] != '\0';
         rank++) {
        const double *seconds = f->accounts[rank].times.seconds;
        grid at = grid_place(f->model->partition->size, rank);
        list = json_appended(list, json_pack("{ss si si si sb so so so}", "device",
                                             f->accounts[rank].device, "data", at.data, "tensor",
                                             at.tensor, "stage", at.pipeline, "only_serves",
                                             options->dedicated_servers && rank < options->servers,
                                             "compute_s", figure(seconds[TIME_COMPUTE]),
                                             "communication_s", figure(seconds[TIME_COMMUNICATION]),
                                             "data_s", figure(seconds[TIME_DATA])));
    }
    return list;
}

static json_t *describe_placement(const fit *f) {
    static const char *const poolings[] = {"all-reduce", "sync servers", "async servers"};
    const trga_device_options *options = team_options(f->model->team);
    const job_use *use = &trainer_job(f->trainer)->use;
    const partition *p = f->model->partition;
    trga_device_info info = TRGA_INIT(trga_device_info);
    bool is_known = trga_device_describe(&info, trga_model_device(f->model, 0), 0) == TRGA_OK &&
                    utf8_is_valid(info.description);
    return json_pack("{si si si si si sb ss sb si ss?}", "data_parallel", p->size.data,
                     "tensor_parallel", p->size.tensor, "pipeline_parallel", p->size.pipeline,
                     "zero", p->zero, "micro_batches", use->micro_batches, "recompute",
                     use->recompute, "pooling", poolings[options->pooling], "balance",
                     options->balance, "processes", company_size(f->model), "hardware",
                     is_known ? info.description : NULL);
}

/* The fewest samples that a cell must have for the file to stay small. */
static int64_t least_listed(const int64_t *matrix, int64_t cells) {
    for (int64_t least = 1;; least *= 2) {
        int64_t listed = 0;
        for (int64_t i = 0; i < cells; i++) {
            listed += matrix[i] >= least;
        }
        if (listed <= MOST_CONFUSION_CELLS) {
            return least;
        }
    }
}

static json_t *describe_confusion(const fit *f) {
    const int64_t *matrix = f->scored_step > 0 ? evaluator_confusion(f->validator) : NULL;
    if (matrix == NULL) {
        return json_null();
    }
    int64_t count = trga_model_class_count(f->model);
    int64_t least = least_listed(matrix, count * count);
    json_t *names = json_array();
    json_t *sizes = json_array();
    json_t *cells = json_array();
    for (int64_t actual = 0; actual < count; actual++) {
        const char *name = trga_model_class_name(f->model, actual);
        json_int_t size = 0;
        for (int64_t predicted = 0; predicted < count; predicted++) {
            json_int_t samples = matrix[actual * count + predicted];
            size += samples;
            if (samples >= least) {
                cells = json_appended(cells, json_pack("[I I I]", (json_int_t)actual,
                                                       (json_int_t)predicted, samples));
            }
        }
        names = json_appended(names,
                              json_pack("s?", name != NULL && utf8_is_valid(name) ? name : NULL));
        sizes = json_appended(sizes, json_integer(size));
    }
    return json_pack("{sI so so so}", "step", (json_int_t)f->scored_step, "classes", names,
                     "class_sizes", sizes, "cells", cells);
}

static const char *precision_name(const definition *d) {
    if (d->precision == TRGA_F32) {
        return d->tf32 ? "tf32" : "fp32";
    }
    return d->precision == TRGA_BF16 ? "bf16" : "fp16";
}

static json_int_t count_parameters(const definition *d) {
    json_int_t count = 0;
    for (const variable *v = d->parameters; v < d->parameters + d->parameter_count; v++) {
        count += v->info.is_statistic ? 0 : shape_elements(&v->info.shape);
    }
    return count;
}

static json_t *describe(const fit *f, const char *state, const char *error) {
    const trga_progress *p = &f->state.progress;
    const definition *d = f->model->definition;
    return json_pack(
        "{ss ss ss? ss? sI ss sI sI sI sI sI sI so so so so so so so so so}", "triga", TRGA_VERSION,
        "state", state, "error", error, "architecture",
        trga_model_metadata(f->model, MODEL_KEY_ARCHITECTURE), "parameters", count_parameters(d),
        "precision", precision_name(d), "batch_size", (json_int_t)f->rule.recipe.batch_size,
        "steps", (json_int_t)p->step, "total_steps", (json_int_t)p->total_steps, "resumed_from",
        (json_int_t)p->resumed_from, "best_step", (json_int_t)p->best_step, "skipped_steps",
        (json_int_t)p->skipped_steps, "seconds", figure(f->samples > 0 ? p->seconds : NAN),
        "samples_per_s", figure(p->samples_per_s), "loss", figure(p->loss), "val_loss",
        figure(p->val_loss), "val_accuracy", figure(p->val_accuracy), "val_macro_f1",
        figure(p->val_macro_f1), "placement", describe_placement(f), "ranks", describe_ranks(f),
        "confusion", describe_confusion(f));
}

/* ---- Files ---------------------------------------------------------------------------------- */

static trga_status write_summary(const fit *f, const char *state, const char *error) {
    json_t *summary = describe(f, state, error);
    char *text = NULL;
    trga_status status = summary != NULL ? json_print(&text, summary, 0) : json_out_of_memory();
    if (status == TRGA_OK) {
        size_t length = strlen(text);
        text[length] = '\n';
        status = file_write(path_join(f->options.out, RUN_SUMMARY_FILE).chars, text, length + 1);
    }
    memory_free(text);
    json_decref(summary);
    return status;
}

trga_status summary_begin(fit *f) {
    TRY(gather(f, false));
    if (f->folder == NULL) {
        return TRGA_OK;
    }
    file_path report = path_join(f->options.out, RUN_REPORT_FILE);
    if (unlink(report.chars) != 0 && errno != ENOENT) {
        return file_failure(report.chars, "remove");
    }
    return write_summary(f, "running", NULL);
}

/* A run that had nothing left to do only makes up for what a kill has cost it. */
static trga_status find_final_summary(bool *is_final, const fit *f) {
    json_t *summary = NULL;
    trga_status status = json_read_object(
        &summary, path_join(f->options.out, RUN_SUMMARY_FILE).chars, LARGEST_RUN_JSON);
    const char *state = json_string_value(json_object_get(summary, "state"));
    *is_final = state != NULL && (strcmp(state, "finished") == 0 || strcmp(state, "stopped") == 0);
    json_decref(summary);
    return only_out_of_memory(status);
}

trga_status summary_end(const fit *f, const saved_error *outcome) {
    const trga_progress *p = &f->state.progress;
    bool failed = outcome->status != TRGA_OK;
    bool is_over = p->step == p->total_steps || p->out_of_patience;
    const char *state = failed       ? "failed"
                        : is_over    ? "finished"
                        : p->stopped ? "stopped"
                                     : "interrupted";
    bool was_idle = f->accounts->device[0] == '\0';
    file_path report = path_join(f->options.out, RUN_REPORT_FILE);
    trga_status status = TRGA_OK;
    bool is_final = false;
    TRY(was_idle ? find_final_summary(&is_final, f) : TRGA_OK);
    if (!is_final) {
        status = write_summary(f, state,
                               failed && utf8_is_valid(outcome->message) ? outcome->message : NULL);
    } else if (path_exists(report.chars)) {
        return TRGA_OK;
    }
    status = status == TRGA_OK ? trga_report(report.chars, &f->options.out, 1, NULL) : status;
    if (status != TRGA_OK) {
        error_prefix("the model is saved, but not the report");
    }
    return status;
}
