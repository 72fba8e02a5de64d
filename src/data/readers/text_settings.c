#include "data/readers/text_settings.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "data/tokenizers/tokenizer.h"

static const char *const task_names[] = {[TRGA_TASK_CLASSIFICATION] = "classification",
                                         [TRGA_TASK_REGRESSION] = "regression",
                                         [TRGA_TASK_LM] = "lm",
                                         [TRGA_TASK_MLM] = "mlm"};

static trga_status parse(text_settings *s, const char *preprocessing) {
    TRY(json_parse(&s->json, JSON_OBJECT, preprocessing, strlen(preprocessing),
                   "the preprocessing"));
    const char *kind = json_string_value(json_object_get(s->json, "kind"));
    if (kind == NULL || strcmp(kind, "text") != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model was not trained on text; give it data of its own kind");
    }
    const char *task = NULL;
    bool is_sound = JSON_TAKE(
        s->json, {"task", true, .text = &task}, {"seq_len", true, .integer = &s->seq_len},
        {"text", true, .text = &s->texts[0]}, {"text_pair", true, .text = &s->texts[1]},
        {"target", true, .text = &s->target}, {"target_mean", true, .number = &s->target_mean},
        {"target_std", true, .number = &s->target_std});
    for (int i = TRGA_TASK_CLASSIFICATION; task != NULL && i < COUNT_OF(task_names); i++) {
        s->task = strcmp(task, task_names[i]) == 0 ? (trga_task)i : s->task;
    }
    if (!is_sound || (task != NULL && s->task == TRGA_TASK_INFER) || s->target_std < 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the text's preprocessing has an unknown \"task\", or a value of the wrong "
                    "type; use the one that the model was saved with");
    }
    return TRGA_OK;
}

trga_status text_settings_read(text_settings *s, const trga_dataset_options *options) {
    *s = (text_settings){.json = NULL};
    TRY(options->preprocessing != NULL ? parse(s, options->preprocessing) : TRGA_OK);
    if (options->task != TRGA_TASK_INFER && options->task != s->task) {
        *s = (text_settings){.task = options->task, .seq_len = s->seq_len, .json = s->json};
    }
    s->texts[0] = options->text != NULL ? options->text : s->texts[0];
    s->texts[1] =
        options->text != NULL || options->text_pair != NULL ? options->text_pair : s->texts[1];
    s->target = options->target != NULL ? options->target : s->target;
    s->seq_len = options->seq_len != 0 ? options->seq_len : s->seq_len;
    s->seq_len = s->seq_len != 0 ? s->seq_len : USUAL_SEQ_LEN;
    if (s->seq_len < 1 || s->seq_len > LONGEST_SEQ_LEN) {
        return FAIL(TRGA_ERROR_INVALID, "--seq-len is %" PRId64 "; give from 1 to %d", s->seq_len,
                    LONGEST_SEQ_LEN);
    }
    return TRGA_OK;
}

void text_settings_release(text_settings *s) {
    json_decref(s->json);
}

static trga_status print(char **text, json_t *json, const text_settings *s) {
    TRY(json != NULL ? TRGA_OK : json_not_made("the name of a column in", "preprocessing"));
    if (s->task == TRGA_TASK_REGRESSION) {
        TRY(json_put(json, "target_mean", json_real(s->target_mean)));
        TRY(json_put(json, "target_std", json_real(s->target_std)));
    }
    return json_print(text, json, JSON_COMPACT);
}

trga_status text_settings_assign(trga_dataset *data, const text_settings *s,
                                 const trga_tokenizer *tokenizer) {
    json_t *json = json_pack("{s:s, s:s, s:I, s:s*, s:s*, s:s*}", "kind", "text", "task",
                             task_names[s->task], "seq_len", (json_int_t)s->seq_len, "text",
                             s->texts[0], "text_pair", s->texts[1], "target", s->target);
    char *text = NULL;
    trga_status status = print(&text, json, s);
    json_decref(json);
    TRY(status);
    data->preprocessing = arena_copy_string(&data->memory, text);
    data->tokenizer = arena_copy_string(&data->memory, tokenizer_document(tokenizer));
    memory_free(text);
    return data->preprocessing != NULL && data->tokenizer != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}
