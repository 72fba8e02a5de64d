#include "scoring.h"

#include <string.h>

#include "files.h"
#include "setup.h"

bool is_source(const char *source, const settings *flags) {
    return source != NULL && flags->data.text != NULL && paths_match(source, flags->data.text);
}

bool scoring_resolve_flags(settings *flags, past_run *run, bool wants_val) {
    const char *model = flags->operand;
    bool builtin = is_builtin_model(model);
    if (builtin && !given(&flags->weights)) {
        if (flags->data.text != NULL) { /* subject_open_alone warns otherwise */
            warn_of_random_weights(model);
        }
    } else if (!read_past_run(run, given(&flags->weights) ? flags->weights.text : model)) {
        return false;
    }
    if (builtin && run->model_config != NULL) {
        setting_default(&flags->model_config, run->model_config);
    }
    if (builtin && run->classes != NULL && path_exists(run->classes)) {
        setting_default(&flags->classes, run->classes);
    }
    const char *data = wants_val && run->val_data != NULL ? run->val_data : run->data;
    if (data != NULL) {
        setting_default(&flags->data, data);
    }
    if (run->skip_bad && (is_source(run->data, flags) || is_source(run->val_data, flags))) {
        setting_default(&flags->skip_bad, "true"); /* or the run's split would not repeat */
    }
    int device_count = 0;
    return resolve_devices(&device_count, flags) &&
           settings_exclude(&flags->batch_size, &flags->batch_size_per_device);
}

/* A language model's logits, a vocabulary's for each token, are what takes its memory. */
bool scoring_choose_batch(const subject *opened, settings *flags) {
    enum { USUAL_BATCH = 256, TEXT_BATCH = 32, MOST_LOGITS = 1 << 25 };
    int64_t usual = opened->tokenizer != NULL ? TEXT_BATCH : USUAL_BATCH;
    if (is_language_task(data_task(opened->data))) {
        int64_t fitting =
            MOST_LOGITS / (subject_seq_len(opened) * trga_tokenizer_size(opened->tokenizer));
        usual = fitting < usual ? fitting + 1 : usual;
    }
    int device_count = 0;
    return resolve_batch(&device_count, flags, usual);
}

/* The same seed draws other samples from changed data, most of which the model has trained on. */
bool split_as_before(subject *opened, const settings *flags, const past_run *run,
                     const char *otherwise) {
    const char *before = trga_model_metadata(opened->model, SPLIT_SOURCE_KEY);
    if (before != NULL && strcmp(before, subject_fingerprint(opened)) != 0) {
        return REFUSE("%s is not as it was when the run split it, so its held-out part cannot be "
                      "found; %s, or %s",
                      flags->data.text, given(&flags->seq_len) ? "drop --seq-len" : "restore it",
                      otherwise);
    }
    return succeeded(subject_split(opened, run->val_split, run->seed));
}
