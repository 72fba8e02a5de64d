/* `triga generate`: continues a prompt with a language model, and prints the text as it comes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "precision.h"
#include "setup.h"
#include "subject.h"

static const char REPLACEMENT[] = "\xEF\xBF\xBD"; /* U+FFFD */

enum { NO_TOKEN = -1 };

/* A token may hold part of a character, and its spacing may depend on the one before. So `ids` has
 * the tokens that were shown last, as context, and then those that wait for their character's end.
 */
typedef struct writer {
    trga_tokenizer *tokenizer;
    int64_t end_id; /* or NO_TOKEN */
    int64_t *ids;
    int64_t count, shown, capacity;
    FILE *gathered;     /* with --json, in place of standard output */
    const char *prompt; /* until it is shown, which is once generation has begun and can no longer
                           be refused */
    int64_t generated;
    bool ended, failed, met_unknown;
} writer;

static void add_id(writer *to, int64_t id) {
    if (to->count == to->capacity) {
        to->capacity = 2 * to->capacity + 16;
        to->ids = allocated(realloc(to->ids, (size_t)to->capacity * sizeof *to->ids));
    }
    to->ids[to->count++] = id;
}

static void emit(const writer *to, const char *text, size_t length) {
    if (to->gathered != NULL) {
        (void)fwrite(text, 1, length, to->gathered);
    } else {
        print_prose(text, length);
    }
}

/* Shows the waiting tokens if they end with a whole character, or are the `last`. */
static bool show(writer *to, bool last) {
    const char *text = NULL;
    size_t known = 0;
    size_t length = 0;
    if (!succeeded(trga_tokenizer_decode(&text, &known, to->tokenizer, to->ids, to->shown)) ||
        !succeeded(trga_tokenizer_decode(&text, &length, to->tokenizer, to->ids, to->count))) {
        return false;
    }
    size_t mark = strlen(REPLACEMENT);
    bool unfinished = length >= mark && memcmp(text + length - mark, REPLACEMENT, mark) == 0;
    if (length > known && (last || !unfinished)) {
        emit(to, text + known, length - known);
        to->count -= to->shown;
        memmove(to->ids, to->ids + to->shown, (size_t)to->count * sizeof *to->ids);
        to->shown = to->count;
    }
    return true;
}

static void show_prompt(writer *to) {
    if (to->prompt != NULL) {
        output_release();
        emit(to, to->prompt, strlen(to->prompt));
        to->prompt = NULL;
    }
}

static bool take(int64_t id, void *user) {
    writer *to = user;
    show_prompt(to);
    to->ended = id == to->end_id;
    if (to->ended) {
        return false;
    }
    to->generated++;
    const char *text = NULL;
    if (trga_tokenizer_decode(&text, NULL, to->tokenizer, &id, 1) == TRGA_ERROR_INVALID) {
        to->met_unknown = true; /* a model's vocabulary is often padded to a round size */
        return true;
    }
    add_id(to, id);
    to->failed = !show(to, false);
    return !to->failed && output_is_open();
}

/* Without a prompt a text begins as it did in training: after another's end, or on a new line. */
static bool read_prompt(writer *to, const char *prompt) {
    to->end_id = trga_tokenizer_end_of_text(to->tokenizer);
    if (prompt[0] == '\0' && to->end_id != NO_TOKEN) {
        add_id(to, to->end_id);
    }
    const char *text = prompt[0] != '\0' || to->count > 0 ? prompt : "\n";
    const trga_tokens *tokens = NULL;
    if (trga_tokenizer_encode(&tokens, to->tokenizer, text, strlen(text),
                              TRGA_OPTIONS(trga_encode_options, .no_special_tokens = true)) !=
        TRGA_OK) {
        return REFUSE("--prompt: %s", trga_error_message());
    }
    for (int64_t i = 0; i < tokens->count; i++) {
        add_id(to, tokens->ids[i]);
    }
    to->shown = to->count;
    return to->count > 0 || REFUSE("--prompt has no tokens for this tokenizer; give some words");
}

static bool check_prompt_length(const subject *opened, int64_t count) {
    int64_t positions = trga_model_longest_sequence(opened->model);
    if (positions > 0 && count > positions) {
        return REFUSE("--prompt has %s, more than the %s that %s has; shorten it",
                      text_plural(count, "token"), text_plural(positions, "position"),
                      opened->name);
    }
    int64_t trained = subject_trained_positions(opened);
    if (trained > 0 && count > trained) {
        print_warning("--prompt has %s, and the model sees only the last %s, as in its training",
                      text_plural(count, "token"), text_count(trained));
    }
    return true;
}

static int continue_prompt(writer *to, const subject *opened, const settings *flags) {
    trga_generate_options options = TRGA_INIT(trga_generate_options);
    options.max_tokens = flags->max_tokens.integer;
    options.temperature = flags->temperature.number;
    options.top_k = flags->top_k.integer;
    options.seed = (uint64_t)flags->seed.integer;
    options.context = subject_trained_positions(opened);
    int64_t *prompt = allocate_lasting((size_t)to->count, sizeof *prompt);
    memcpy(prompt, to->ids, (size_t)to->count * sizeof *prompt);

    to->prompt = flags->prompt.text;
    trga_status status = trga_generate(opened->model, prompt, to->count, take, to, &options);
    to->failed = to->failed || (status == TRGA_OK && !show(to, true));
    if (to->gathered == NULL && to->prompt == NULL) {
        print_prose("\n", 1);
    }
    if (to->met_unknown) {
        print_warning(
            "the model drew tokens that its tokenizer lacks; they are left out of the text");
    }
    if (!succeeded(status)) {
        return exit_status_of(status);
    }
    return to->failed ? EXIT_FAILED : EXIT_DONE;
}

static int continue_as_json(writer *to, const subject *opened, const settings *flags) {
    char *text = NULL;
    size_t length = 0;
    to->gathered = allocated(open_memstream(&text, &length));
    double start = seconds_now();
    int status = continue_prompt(to, opened, flags);
    double rate = (double)to->generated / (seconds_now() - start);
    (void)fclose(to->gathered);
    if (status == EXIT_DONE) {
        print_json(json_pack("{so sI sb so}", "text", json_stringn(allocated(text), length),
                             "tokens", (json_int_t)to->generated, "end_of_text", to->ended,
                             "tokens_per_s", json_figure(rate)));
    }
    free(text);
    return status;
}

static bool resolve_flags(settings *flags) {
    setting_default(&flags->prompt, "");
    setting_default(&flags->max_tokens, "100");
    setting_default(&flags->temperature, "0.8");
    const setting *const for_draws[] = {&flags->top_k, &flags->seed};
    for (int i = 0; flags->temperature.number == 0 && i < COUNT_OF(for_draws); i++) {
        if (given(for_draws[i])) {
            print_warning("--%s does nothing at --temperature 0, which draws nothing",
                          for_draws[i]->flag->name);
        }
    }
    int device_count = 0;
    return check_model_name(flags->operand) && resolve_devices(&device_count, flags);
}

static bool check_model(const subject *opened) {
    return model_task(opened->model) == TRGA_TASK_LM ||
           REFUSE("%s does not predict each next token, so it cannot generate; use a model such as "
                  "hf:openai-community/gpt2, or a run of gpt2-tiny",
                  opened->name);
}

static int generate(settings *flags) {
    subject opened = {0};
    int status = EXIT_USAGE;
    if (resolve_flags(flags) && subject_open_alone(&opened, flags, flags->operand) &&
        check_model(&opened)) {
        writer to = {.tokenizer = opened.tokenizer};
        if (read_prompt(&to, flags->prompt.text) && check_prompt_length(&opened, to.count)) {
            status =
                (flags->json.integer ? continue_as_json : continue_prompt)(&to, &opened, flags);
        }
        free(to.ids);
    }
    subject_free(&opened);
    return status;
}

static const flag sampling_table[] = {
    FLAG("prompt", prompt, PROSE, "TEXT", "the text to continue; by default a new one is begun"),
    FLAG("max-tokens", max_tokens, COUNT, "N", "the most new tokens; default 100"),
    FLAG("temperature", temperature, NONNEGATIVE, "T",
         "divides the logits; 0 always takes the likeliest token; default 0.8"),
    FLAG("top-k", top_k, WHOLE, "K", "draw only from the K likeliest tokens; by default from all"),
    FLAG("seed", seed, WHOLE, "N", "of the draws; default 0"),
};

static const flag model_table[] = {WEIGHTS_FLAG, MODEL_CONFIG_FLAG, TOKENIZER_FLAG};

static const flag_group sampling_flags = FLAG_GROUP("Sampling", sampling_table);
static const flag_group model_flags = FLAG_GROUP("Model", model_table);

const command generate_command = {
    .name = "generate",
    .operand = "MODEL",
    .usage = "MODEL [--prompt TEXT] [FLAGS]",
    .summary = "Continue a text with a language model",
    .details =
        "MODEL is a run, a .safetensors or .onnx file, a Hugging Face folder, hf:OWNER/NAME, or a "
        "built-in name with --weights. The text ends early at the end-of-text token.",
    .example = "triga generate hf:openai-community/gpt2 --prompt 'Once upon a time'",
    .groups = (const flag_group *const[]){&sampling_flags, &model_flags, &precision_flags,
                                          &device_flags, &process_flags, &format_flags, NULL},
    .run = generate,
};
