/* What derives from a command's table of flags: parsing, --config, config.json and --help. */
#include "flags.h"

#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "processes.h"

const flag *flag_at(const command *chosen, int index) {
    for (const flag_group *const *group = chosen->groups; *group != NULL; group++) {
        if (index < (*group)->count) {
            return &(*group)->flags[index];
        }
        index -= (*group)->count;
    }
    return NULL;
}

static const char *with_separator(const char *name, size_t length, char separator) {
    char *copy = allocate_lasting(length + 1, 1);
    memcpy(copy, name, length);
    for (char *c = strpbrk(copy, "-_"); c != NULL; c = strpbrk(c + 1, "-_")) {
        *c = separator;
    }
    return copy;
}

static const flag *find_flag(const command *chosen, const char *name) {
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        if (strcmp(entry->name, name) == 0) {
            break;
        }
    }
    return entry;
}

/* The end of the message about a flag that the command lacks. */
static const char *advice(const command *chosen, const char *name, const char *dashes) {
    guess best = {.word = name};
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        guess_consider(&best, entry->name);
    }
    guess_consider(&best, "help");
    return best.nearest == NULL ? text_of("see `triga %s --help`", chosen->name)
                                : text_of("did you mean %s%s?", dashes, best.nearest);
}

/* ---- --config ------------------------------------------------------------------------------- */

/* A JSON value as it would be typed on the command line. */
static const char *as_typed(const json_t *value) {
    if (json_is_string(value)) {
        return text_of("%s", json_string_value(value));
    }
    const char *text = text_json(value);
    return json_is_array(value) ? text_of("%.*s", (int)strlen(text) - 2, text + 1) : text;
}

static bool read_json_value(setting *target, const json_t *value, const char *path,
                            const char *key) {
    const char *subject = text_of("%s: \"%s\"", path, key);
    if (target->flag->kind == FLAG_TEXTS && json_is_array(value)) {
        bool valid = true;
        for (size_t i = 0; valid && i < json_array_size(value); i++) {
            valid =
                setting_parse(target, as_typed(json_array_get(value, i)), ORIGIN_CONFIG, subject);
        }
        return valid;
    }
    return json_is_null(value) || setting_parse(target, as_typed(value), ORIGIN_CONFIG, subject);
}

static bool read_config_entry(settings *flags, const command *chosen, const char *path,
                              const char *key, const json_t *value) {
    const char *name = with_separator(key, strlen(key), '-');
    const flag *entry = find_flag(chosen, name);
    if (entry == NULL) {
        return REFUSE("%s: \"%s\" is not a flag of `triga %s`; %s", path, key, chosen->name,
                      advice(chosen, name, ""));
    }
    setting *target = setting_of(flags, entry);
    if (target == &flags->config) {
        return REFUSE("%s: one config file cannot name another; remove \"%s\"", path, key);
    }
    if (target->origin == ORIGIN_CONFIG) {
        return REFUSE("%s: \"%s\" is there twice, in two spellings; remove one", path, key);
    }
    return read_json_value(target, value, path, key);
}

bool flags_inherit(setting *const *heirs, int count, const char *run) {
    const char *path = text_of("%s/config.json", run);
    json_t *file = NULL;
    bool valid = share_file(&file, path);
    for (int i = 0; valid && i < count; i++) {
        const char *key = with_separator(heirs[i]->flag->name, strlen(heirs[i]->flag->name), '_');
        const json_t *value = json_object_get(json_object_get(file, "triga"), key);
        valid = value == NULL || given(heirs[i]) || read_json_value(heirs[i], value, path, key);
    }
    json_decref(file);
    return valid;
}

/* Another optimizer than the file's starts from its own defaults, not from the file's rate. */
static void forget_other_optimizer(json_t *entries, const settings *flags) {
    static const char *const tuned[] = {
        "lr",       "momentum",      "nesterov", "weight-decay", "weight-decay-on",
        "schedule", "lr-milestones", "lr-gamma", "warmup"};
    const char *saved = json_string_value(json_object_get(entries, "optimizer"));
    if (saved == NULL || !given(&flags->optimizer) || strcmp(saved, flags->optimizer.text) == 0) {
        return;
    }
    for (int i = 0; i < COUNT_OF(tuned); i++) {
        json_object_del(entries, tuned[i]);
        json_object_del(entries, with_separator(tuned[i], strlen(tuned[i]), '_'));
    }
    print_notice("--optimizer %s starts from its defaults, not from the settings of %s in %s",
                 flags->optimizer.text, saved, flags->config.text);
}

static bool read_config(settings *flags, const command *chosen) {
    const char *path = flags->config.text;
    if (path_is_folder(path)) {
        path = text_of("%s/config.json", path);
    }
    json_t *file = file_read_object(path);
    if (file == NULL) {
        return false;
    }
    json_t *entries = json_object_get(file, "triga");
    if (!json_is_object(entries)) {
        entries = file;
    }
    forget_other_optimizer(entries, flags);
    bool valid = true;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(entries, key, value) {
        valid = valid && read_config_entry(flags, chosen, path, key, value);
    }
    json_decref(file);
    return valid;
}

static json_t *setting_to_json(const setting *value) {
    switch (value->flag->kind) {
    case FLAG_SWITCH:
        return json_boolean(value->integer);
    case FLAG_TEXT:
    case FLAG_PROSE:
    case FLAG_CHOICE:
    case FLAG_SIZE:
        return json_text(value->text);
    case FLAG_COUNT:
    case FLAG_WHOLE:
        return json_integer(value->integer);
    case FLAG_POSITIVE:
    case FLAG_NONNEGATIVE:
    case FLAG_FRACTION:
        return json_real(value->number);
    case FLAG_TEXTS: {
        json_t *texts = json_array();
        for (int64_t i = 0; i < value->integer; i++) {
            json_array_append_new(texts, json_text(value->texts[i]));
        }
        return texts;
    }
    case FLAG_COUNTS: {
        json_t *items = json_array();
        for (int64_t i = 0; i < value->integer; i++) {
            json_array_append_new(items, json_integer(value->items[i]));
        }
        return items;
    }
    case FLAG_OBJECT:
        return json_loads(value->text, 0, NULL);
    }
    return NULL;
}

json_t *flags_to_json(const settings *flags, const command *chosen) {
    json_t *object = allocated(json_object());
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        const setting *value = setting_of(flags, entry);
        if (value->origin != ORIGIN_NONE) {
            json_object_set_new(object, with_separator(entry->name, strlen(entry->name), '_'),
                                allocated(setting_to_json(value)));
        }
    }
    return object;
}

/* ---- The command line ----------------------------------------------------------------------- */

/* Reads the flag at `arguments[*next]`, and moves `next` past it and its value. */
static bool read_flag(settings *flags, const command *chosen, int count, char *const *arguments,
                      int *next) {
    const char *argument = arguments[(*next)++];
    size_t dashes = strspn(argument, "-");
    size_t length = strcspn(argument, "=");
    const char *name = with_separator(argument + dashes, length - dashes, '-');
    const flag *entry = dashes == 2 ? find_flag(chosen, name) : NULL;
    if (entry == NULL) {
        return REFUSE("unknown flag %.*s; %s", (int)length, argument, advice(chosen, name, "--"));
    }

    const char *text = "true";
    if (argument[length] == '=') {
        text = argument + length + 1;
    } else if (entry->kind != FLAG_SWITCH) {
        if (*next == count || strncmp(arguments[*next], "--", 2) == 0) {
            return REFUSE("--%s needs a value: --%s %s", name, name, entry->value_name);
        }
        text = arguments[(*next)++];
    }

    setting *value = setting_of(flags, entry);
    const char *earlier = value->text;
    if (!setting_parse(value, text, ORIGIN_COMMAND_LINE, text_of("--%s", name))) {
        return false;
    }
    if (entry->kind != FLAG_TEXTS && earlier != NULL && strcmp(earlier, value->text) != 0) {
        print_warning("--%s is given twice; %s replaces %s", name, value->text, earlier);
    }
    return true;
}

static bool read_operand(settings *flags, const command *chosen, const char *argument) {
    bool takes_more = chosen->repeats_operand || chosen->takes_inputs || chosen->runs_operand;
    if (chosen->operand == NULL || (flags->operand != NULL && !takes_more) ||
        (argument[0] == '\0' && flags->operand == NULL)) {
        return REFUSE("unexpected argument '%s'; usage: triga %s %s", argument, chosen->name,
                      chosen->usage);
    }
    if (flags->operand == NULL) {
        flags->operand = argument;
    } else {
        flags->inputs[flags->input_count++] = argument;
    }
    return true;
}

bool flags_parse(settings *flags, const command *chosen, int count, char *const *arguments) {
    *flags = (settings){.inputs = allocate_lasting((size_t)count, sizeof *flags->inputs)};
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        setting_of(flags, entry)->flag = entry;
    }

    bool valid = true;
    bool flags_ended = false;
    for (int next = 0; valid && next < count;) {
        if (flags_ended || arguments[next][0] != '-' || arguments[next][1] == '\0') {
            valid = read_operand(flags, chosen, arguments[next++]);
            flags_ended = flags_ended || chosen->runs_operand;
        } else if (strcmp(arguments[next], "--") == 0) {
            flags_ended = true;
            next++;
        } else {
            valid = read_flag(flags, chosen, count, arguments, &next);
        }
    }
    if (valid && chosen->operand != NULL && flags->operand == NULL) {
        return REFUSE("%s is missing; for example: %s", chosen->operand, chosen->example);
    }
    if (valid && chosen->takes_inputs && flags->input_count == 0) {
        return REFUSE("INPUT is missing; for example: %s", chosen->example);
    }
    return valid && (!given(&flags->config) || read_config(flags, chosen));
}

void flags_derive(settings *flags, const command *chosen, const settings *source) {
    *flags = (settings){.operand = source->operand};
    const flag *entry = NULL;
    for (int i = 0; (entry = flag_at(chosen, i)) != NULL; i++) {
        setting *value = setting_of(flags, entry);
        if (given(setting_of(source, entry))) {
            *value = *setting_of(source, entry);
        }
        value->flag = entry;
    }
}

/* ---- --help --------------------------------------------------------------------------------- */

enum { HELP_INDENT = 30, HELP_WIDTH = 80 };

/* Prints `text` in lines that fit, from column `indent`. The first line begins with `start`. */
static void print_wrapped(const char *start, int indent, const char *text) {
    while (*text != '\0') {
        int length = (int)strlen(text);
        if (indent + length > HELP_WIDTH) {
            length = HELP_WIDTH - indent;
            while (length > 1 && text[length] != ' ') {
                length--;
            }
        }
        print_result("%-*s%.*s", indent, start, length, text);
        text += length + (text[length] == ' ');
        start = "";
    }
}

static void print_flag(const flag *entry) {
    const char *start = text_of("  --%s %s", entry->name, entry->value_name);
    if (strlen(start) >= HELP_INDENT) {
        print_result("%s", start);
        start = "";
    }
    print_wrapped(start, HELP_INDENT, entry->help);
}

void flags_print_help(const command *chosen) {
    print_result("Usage: triga %s %s", chosen->name, chosen->usage);
    print_result("%s", "");
    print_wrapped("", 0, text_of("%s. %s", chosen->summary, chosen->details));
    for (const flag_group *const *group = chosen->groups; *group != NULL; group++) {
        print_result("%s", "");
        print_result("%s:", (*group)->title);
        for (int i = 0; i < (*group)->count; i++) {
            print_flag(&(*group)->flags[i]);
        }
    }
    print_result("%s", "");
    print_result("Example:");
    print_result("  %s", chosen->example);
}

bool refuse_other_flags(const settings *flags, const command *chosen, const setting *const *used,
                        int used_count) {
    const flag *entry = NULL;
    for (int index = 0; (entry = flag_at(chosen, index)) != NULL; index++) {
        bool idle = given(setting_of(flags, entry));
        for (int i = 0; i < used_count; i++) {
            idle = idle && used[i]->flag != entry;
        }
        if (idle) {
            return REFUSE("--%s does nothing for %s; drop it", entry->name, flags->operand);
        }
    }
    return true;
}
