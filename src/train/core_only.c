/* What a core-only build answers in place of the file readers and writers that it leaves out. */
#include "base/error.h"
#include "train/summary.h"
#include "triga/defaults.h"
#include "triga/export.h"
#include "triga/predict.h"
#include "triga/report.h"

#if TRIGA_CORE_ONLY

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static trga_status left_out(const char *what) {
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "this build of triga cannot %s; build it without TRIGA_CORE_ONLY", what);
}

trga_status trga_dataset_open(trga_dataset **training, trga_dataset **validation,
                              const char *source, const trga_dataset_options *options) {
    REQUIRE(training);
    *training = NULL;
    if (validation != NULL) {
        *validation = NULL;
    }
    return left_out("read datasets from files");
}

trga_status trga_predict_files(trga_model *model, const char *const *paths, int path_count,
                               trga_prediction_fn take, void *user,
                               const trga_predict_options *options) {
    return left_out("read inputs from files");
}

trga_status trga_predict_texts(trga_model *model, const char *const *texts, int count,
                               trga_prediction_fn take, void *user,
                               const trga_predict_options *options) {
    return left_out("tokenize text");
}

trga_status trga_model_open(trga_model **model, const char *name_or_path,
                            const trga_model_options *options) {
    REQUIRE(model);
    *model = NULL;
    return left_out("open built-in or saved models");
}

const char *trga_builtin_model(int index) {
    return NULL;
}

trga_status trga_model_save(trga_model *model, const char *path) {
    return left_out("write weights");
}

trga_status trga_model_export(trga_model *model, const char *path,
                              const trga_export_options *options) {
    return left_out("export models");
}

trga_status trga_model_load(trga_model *model, const char *path) {
    return left_out("read weights");
}

trga_status trga_weights_open(trga_weights **weights, const char *path) {
    REQUIRE(weights);
    *weights = NULL;
    return left_out("read weights");
}

void trga_weights_free(trga_weights *weights) {
}

const trga_tensor_info *trga_weights_tensor(const trga_weights *weights, int index) {
    return NULL;
}

const char *trga_weights_metadata_key(const trga_weights *weights, int index) {
    return NULL;
}

const char *trga_weights_metadata(const trga_weights *weights, const char *key) {
    return NULL;
}

trga_status trga_tokenizer_open(trga_tokenizer **tokenizer, const char *source) {
    REQUIRE(tokenizer);
    *tokenizer = NULL;
    return left_out("tokenize text");
}

trga_status trga_model_tokenizer(trga_tokenizer **tokenizer, const trga_model *model) {
    return trga_tokenizer_open(tokenizer, NULL);
}

void trga_tokenizer_free(trga_tokenizer *tokenizer) {
}

int64_t trga_tokenizer_size(const trga_tokenizer *tokenizer) {
    return 0;
}

int64_t trga_tokenizer_end_of_text(const trga_tokenizer *tokenizer) {
    return -1;
}

trga_status trga_tokenizer_encode(const trga_tokens **tokens, trga_tokenizer *tokenizer,
                                  const char *text, size_t length,
                                  const trga_encode_options *options) {
    REQUIRE(tokens);
    *tokens = NULL;
    return left_out("tokenize text");
}

trga_status trga_tokenizer_decode(const char **text, size_t *length, trga_tokenizer *tokenizer,
                                  const int64_t *ids, int64_t count) {
    REQUIRE(text);
    *text = NULL;
    return left_out("tokenize text");
}

trga_status run_folder_open(run_folder **opened, const char *path, const char *config,
                            bool overwrite) {
    *opened = NULL;
    return left_out("write a run folder");
}

void run_folder_close(run_folder *folder) {
}

trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress,
                                const step_details *more) {
    return left_out("write a run folder");
}

trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress) {
    return left_out("write a run folder");
}

trga_status run_folder_save_model(run_folder *folder, trga_model *model) {
    return left_out("write a run folder");
}

trga_status summary_prepare(fit *f) {
    return left_out("write a run folder");
}

trga_status summary_begin(fit *f) {
    return left_out("write a run folder");
}

trga_status summary_gather_times(fit *f) {
    return left_out("write a run folder");
}

trga_status summary_end(const fit *f, const saved_error *outcome) {
    return left_out("write a run folder");
}

trga_status trga_report(const char *path, const char *const *folders, int folder_count,
                        const trga_report_options *options) {
    return left_out("write reports");
}

trga_status trga_dataset_open_for(trga_dataset **training, trga_dataset **validation,
                                  const char *source, const trga_model *model,
                                  const trga_dataset_options *options) {
    return trga_dataset_open(training, validation, source, options);
}

trga_status trga_model_options_for(trga_model_options *options, const trga_dataset *data) {
    return left_out("size built-in or saved models");
}

trga_status trga_recipe_for(trga_recipe *recipe, const trga_model *model, const trga_dataset *data,
                            const trga_recipe_options *options) {
    return left_out("choose a recipe");
}

/* NOLINTEND(misc-unused-parameters) */
#endif
