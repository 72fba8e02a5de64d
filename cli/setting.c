/* The values of flags: reading each kind from text, and settling conflicts between them. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "files.h"
#include "flags.h"

/* Returns where the digits end, or NULL if there are none or too many. */
static const char *read_digits(int64_t *integer, const char *text) {
    char *end = NULL;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return isdigit((unsigned char)text[0]) && errno == 0 ? end : NULL;
}

static bool read_integer(setting *value, int64_t low, int64_t high) {
    const char *end = read_digits(&value->integer, value->text);
    return end != NULL && *end == '\0' && value->integer >= low && value->integer <= high;
}

static bool read_number(setting *value) {
    char *end = NULL;
    value->number = strtod(value->text, &end);
    return end != value->text && *end == '\0' && isfinite(value->number) && value->number >= 0;
}

/* K and KiB are 1024 bytes, and KB is 1000, as they are to GNU's tools. */
static bool read_size(setting *value) {
    static const char prefixes[] = "KMGT";
    char *unit = NULL;
    double bytes = strtod(value->text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit == '\0' ? NULL : strchr(prefixes, toupper((unsigned char)*unit));
    if (prefix != NULL) {
        unit++;
        bytes *= pow(strcasecmp(unit, "B") == 0 ? 1000 : 1024, (double)(prefix - prefixes + 1));
        unit += *unit == 'i' || *unit == 'I';
    }
    if (!(bytes >= 1 && bytes < 0x1p63) || (*unit != '\0' && strcasecmp(unit, "B") != 0)) {
        return false;
    }
    value->integer = (int64_t)bytes;
    return true;
}

static bool read_counts(setting *value) {
    int64_t *items = allocate_lasting(strlen(value->text), sizeof *items);
    value->items = items;
    int64_t previous = 0;
    for (const char *next = value->text;; next++) {
        int64_t item = 0;
        next = read_digits(&item, next + strspn(next, " "));
        if (next == NULL || item <= previous || item > INT32_MAX) {
            return false;
        }
        items[value->integer++] = previous = item;
        if (*next != ',') {
            return *next == '\0';
        }
    }
}

static bool read_choice(setting *value, const char *subject) {
    guess best = {.word = value->text};
    const char *choices = "";
    for (const char *next = value->flag->value_name; *next != '\0'; value->integer++) {
        size_t length = strcspn(next, "|");
        const char *choice = text_of("%.*s", (int)length, next);
        if (strcasecmp(choice, value->text) == 0) {
            value->text = choice;
            return true;
        }
        guess_consider(&best, choice);
        choices = text_list(choices, choice);
        next += length + (next[length] == '|');
    }
    return REFUSE("%s must be one of %s, not '%s'%s", subject, choices, value->text,
                  best.nearest == NULL ? "" : text_of("; did you mean %s?", best.nearest));
}

static bool read_object(setting *value, const char *subject) {
    json_error_t error;
    json_t *object = NULL;
    if (value->text[0] != '{') {
        object = file_read_object(value->text);
    } else if ((object = json_loads(value->text, JSON_REJECT_DUPLICATES, &error)) == NULL) {
        print_error("%s is not valid JSON: %s", subject, error.text);
    }
    if (object == NULL) {
        return false;
    }
    value->text = text_json(object);
    json_decref(object);
    return true;
}

static bool read_value(setting *value, const char *subject) {
    bool valid = false;
    const char *expected = NULL;
    switch (value->flag->kind) {
    case FLAG_SWITCH:
        value->integer = strcmp(value->text, "true") == 0;
        valid = value->integer || strcmp(value->text, "false") == 0;
        expected = "true or false";
        break;
    case FLAG_TEXT:
    case FLAG_PROSE:
    case FLAG_TEXTS:
        return true;
    case FLAG_CHOICE:
        return read_choice(value, subject);
    case FLAG_COUNT:
        valid = read_integer(value, 1, INT32_MAX);
        expected = "a whole number from 1 to 2147483647";
        break;
    case FLAG_WHOLE:
        valid = read_integer(value, 0, INT64_MAX);
        expected = "a whole number from 0 to 2^63 - 1";
        break;
    case FLAG_SIZE:
        valid = read_size(value);
        expected = "a size such as 512M or 2GiB";
        break;
    case FLAG_POSITIVE:
        valid = read_number(value) && value->number > 0;
        expected = "a number above 0";
        break;
    case FLAG_NONNEGATIVE:
        valid = read_number(value);
        expected = "a number, 0 or more";
        break;
    case FLAG_FRACTION:
        valid = read_number(value) && value->number < 1;
        expected = "a number that is at least 0 and below 1";
        break;
    case FLAG_COUNTS:
        valid = read_counts(value);
        expected = "increasing whole numbers from 1, such as 30,60";
        break;
    case FLAG_OBJECT:
        return read_object(value, subject);
    }
    return valid || REFUSE("%s must be %s, not '%s'", subject, expected, value->text);
}

/* Puts the value's text after the earlier ones from the same origin. */
static void append_text(setting *value, const setting *earlier) {
    int64_t count = earlier->origin == value->origin ? earlier->integer : 0;
    const char **texts = allocate_lasting((size_t)count + 1, sizeof *texts);
    for (int64_t i = 0; i < count; i++) {
        texts[i] = earlier->texts[i];
    }
    texts[count] = value->text;
    value->texts = texts;
    value->integer = count + 1;
}

bool setting_parse(setting *value, const char *text, origin from, const char *subject) {
    if (value->origin > from) {
        return true;
    }
    if (text[0] == '\0' && value->flag->kind != FLAG_PROSE) {
        return REFUSE("%s is empty; give it a value", subject);
    }
    setting earlier = *value;
    *value = (setting){.flag = value->flag, .origin = from, .text = text};
    if (value->flag->kind == FLAG_TEXTS) {
        append_text(value, &earlier);
    }
    return read_value(value, subject);
}

void setting_default(setting *value, const char *text) {
    if (value->origin == ORIGIN_NONE) {
        (void)setting_parse(value, text, ORIGIN_DEFAULT, value->flag->name);
    }
}

void setting_default_choice(setting *value, int64_t place) {
    const char *word = value->flag->value_name;
    for (; place > 0; place--) {
        word = strchr(word, '|') + 1;
    }
    setting_default(value, text_of("%.*s", (int)strcspn(word, "|"), word));
}

void setting_impose(setting *value, const char *text) {
    (void)setting_parse(value, text, ORIGIN_COMMAND_LINE, value->flag->name);
}

void setting_clear(setting *value) {
    *value = (setting){.flag = value->flag};
}

bool settings_exclude(setting *a, setting *b) {
    if (given(a) && a->origin == b->origin) {
        return REFUSE("--%s and --%s contradict each other; give one of them", a->flag->name,
                      b->flag->name);
    }
    if (given(a) && given(b)) {
        setting_clear(a->origin < b->origin ? a : b);
    }
    return true;
}

bool setting_unused(setting *value, const setting *cause, const char *reason) {
    bool switched_off = value->flag->kind == FLAG_SWITCH && !value->integer;
    if (given(value) && !switched_off && value->origin >= cause->origin) {
        return REFUSE("--%s %s", value->flag->name, reason);
    }
    setting_clear(value);
    return true;
}
