/* Settles how a model's text is read: by which tokenizer, for which task, and at what length. */
#include "subject_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "setup.h"

/* A new language model leaves the statistics of letter pairs behind far sooner on short samples. */
enum { USUAL_SEQ_LEN = 128, NEW_LM_SEQ_LEN = 64 };

static const char TRAINED_POSITIONS_KEY[] = "triga.trained_positions";

bool builtin_reads_text(const char *name) {
    trga_model *model = NULL;
    output_mute(true);
    bool text = trga_model_open(&model, name, NULL) == TRGA_OK && model_reads_text(model);
    output_mute(false);
    trga_model_free(model);
    return text;
}

bool subject_refuse_text_flags(const subject *opened, settings *flags) {
    const char *reason = text_of("is for a model of text, which %s is not; drop it, or use one "
                                 "such as bert-tiny or gpt2-tiny",
                                 opened->name);
    if (is_language_task(opened->task)) {
        return REFUSE("--task %s %s", flags->task.text, reason);
    }
    setting *const for_text[] = {&flags->tokenizer, &flags->text, &flags->seq_len, &flags->literal,
                                 &flags->pair};
    for (int i = 0; i < COUNT_OF(for_text); i++) {
        if (given(for_text[i]) && !setting_unused(for_text[i], &flags->model, reason)) {
            return false;
        }
    }
    return true;
}

/* A folder has files for its tokenizer, and a single file of weights may carry one. */
static trga_tokenizer *tokenizer_of_weights(const char *path) {
    trga_tokenizer *tokenizer = NULL;
    trga_model *model = NULL;
    if (trga_tokenizer_open(&tokenizer, path) != TRGA_OK &&
        trga_model_open(&model, path, NULL) == TRGA_OK) {
        (void)trga_model_tokenizer(&tokenizer, model);
    }
    trga_model_free(model);
    return tokenizer;
}

bool subject_open_given_tokenizer(subject *opened, const settings *flags) {
    if (given(&flags->tokenizer)) {
        expect_download(flags->tokenizer.text);
        if (trga_tokenizer_open(&opened->tokenizer, flags->tokenizer.text) != TRGA_OK) {
            return REFUSE("--tokenizer: %s", trga_error_message());
        }
    } else if (given(&flags->weights)) {
        expect_download(flags->weights.text);
        opened->tokenizer = tokenizer_of_weights(flags->weights.text);
    }
    opened->options.tokenizer = opened->tokenizer;
    return true;
}

static bool find_own_tokenizer(subject *opened, const settings *flags) {
    if (opened->tokenizer == NULL &&
        !succeeded(trga_model_tokenizer(&opened->tokenizer, opened->model))) {
        return false;
    }
    return opened->tokenizer != NULL || flags->runs_on_ids ||
           REFUSE("%s has no tokenizer; give --tokenizer a Hugging Face folder, hf:OWNER/NAME, a "
                  "tokenizer.json, or %s",
                  opened->name, model_task(opened->model) == TRGA_TASK_LM ? "bytes" : "bytes-bert");
}

static bool choose_columns(subject *opened, const setting *names) {
    int count = 0;
    for (int64_t i = 0; i < names->integer; i++) {
        const char *next = names->texts[i];
        do { /* names that are given one by one may hold commas */
            size_t length = names->integer == 1 ? strcspn(next, ",") : strlen(next);
            if (count == COUNT_OF(opened->text_columns) || length == 0) {
                return REFUSE(
                    "--text takes one column, or two for pairs, as in --text question,answer");
            }
            opened->text_columns[count++] = text_of("%.*s", (int)length, next);
            next += length;
        } while (*next++ == ',');
    }
    return true;
}

static bool choose_length(subject *opened, const settings *flags) {
    int64_t positions = trga_model_longest_sequence(opened->model);
    if (given(&flags->seq_len)) {
        opened->seq_len = flags->seq_len.integer;
        return positions == 0 || opened->seq_len <= positions ||
               REFUSE("--seq-len %s is more than the %s that %s has; give at most that",
                      flags->seq_len.text, text_plural(positions, "position"), opened->name);
    }
    bool is_new = is_builtin_model(opened->name) && !given(&flags->weights);
    int64_t usual = is_new && opened->task == TRGA_TASK_LM ? NEW_LM_SEQ_LEN : USUAL_SEQ_LEN;
    usual = (int64_t)preprocessing_number(opened->learned.preprocessing, "seq_len", (double)usual);
    opened->seq_len = positions > 0 && usual > positions ? positions : usual;
    return true;
}

/* A causal model has one task. Another keeps its own, unless it is to get a head for the data. */
static void choose_task(subject *opened) {
    if (opened->task != TRGA_TASK_INFER) {
        return;
    }
    if (model_task(opened->model) == TRGA_TASK_LM) {
        opened->task = TRGA_TASK_LM;
    } else if (opened->learned.task == TRGA_TASK_MLM && !opened->options.replace_head) {
        opened->task = TRGA_TASK_MLM;
    }
}

bool subject_settle_text(subject *opened, const settings *flags) {
    choose_task(opened);
    if (!find_own_tokenizer(opened, flags) || !choose_columns(opened, &flags->text) ||
        !choose_length(opened, flags)) {
        return false;
    }
    /* Columns and classes that were learned for another task say nothing of this data. */
    trga_task learned = opened->learned.task;
    if (opened->task == TRGA_TASK_INFER ? is_language_task(learned) : opened->task != learned) {
        opened->learned = (reading){.task = learned};
    }
    return true;
}

int64_t subject_trained_positions(const subject *opened) {
    const char *count = trga_model_metadata(opened->model, TRAINED_POSITIONS_KEY);
    return count != NULL ? strtoll(count, NULL, 10) : 0;
}

bool subject_record_positions(subject *opened, const settings *flags) {
    int64_t before = subject_trained_positions(opened);
    bool is_new = is_builtin_model(opened->name) && !given(&flags->weights);
    bool grows = (is_new || before > 0) && subject_seq_len(opened) > before;
    return !grows ||
           succeeded(trga_model_set_metadata(opened->model, TRAINED_POSITIONS_KEY,
                                             text_of("%" PRId64, subject_seq_len(opened))));
}

void subject_warn_of_new_positions(const subject *opened) {
    int64_t trained = subject_trained_positions(opened);
    if (!opened->options.replace_head && trained > 0 && opened->seq_len > trained) {
        print_warning(
            "the model has learned only its first %s, so samples of up to %s may do badly; "
            "lower --seq-len",
            text_plural(trained, "position"), text_plural(opened->seq_len, "token"));
    }
}
