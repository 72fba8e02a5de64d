/* Settles how a model's text is read: by which tokenizer, from which columns, and at what length.
 */
#include "subject_text.h"

#include <stdlib.h>
#include <string.h>

#include "setup.h"

static const char TRAINED_POSITIONS_KEY[] = "triga.trained_positions";

bool subject_refuse_text_flags(const subject *opened, settings *flags) {
    const char *reason = text_of("is for a model of text, which %s is not; drop it, or use one "
                                 "such as bert-tiny or gpt2-tiny",
                                 opened->name);
    if (is_language_task(given_task(flags))) {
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

bool subject_settle_text(subject *opened, const settings *flags) {
    trga_recipe usual = TRGA_INIT(trga_recipe);
    bool settled = find_own_tokenizer(opened, flags) && choose_columns(opened, &flags->text) &&
                   succeeded(trga_recipe_for(&usual, opened->model, NULL,
                                             TRGA_OPTIONS(trga_recipe_options,
                                                          .seq_len = flags->seq_len.integer,
                                                          .weights = opened->weights)));
    opened->seq_len = usual.seq_len;
    return settled;
}

int64_t subject_trained_positions(const subject *opened) {
    const char *count = trga_model_metadata(opened->model, TRAINED_POSITIONS_KEY);
    return count != NULL ? strtoll(count, NULL, 10) : 0;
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
