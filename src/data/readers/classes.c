#include "data/readers/classes.h"

#include <inttypes.h>
#include <string.h>

#include "formats/text_file.h"

/* The length of a space, tab or no-break space at `text`, or 0. */
static size_t blank_at(const char *text) {
    return strncmp(text, "\xC2\xA0", 2) == 0 ? 2 : *text == ' ' || *text == '\t';
}

static char *trim(char *line) {
    while (blank_at(line) > 0) {
        line += blank_at(line);
    }
    char *end = line;
    for (char *c = line; *c != '\0';) {
        size_t blank = blank_at(c);
        c += blank > 0 ? blank : 1;
        end = blank > 0 ? end : c;
    }
    *end = '\0';
    return line;
}

/* Cuts `text` up. A blank line between names may be a slip or a class without a name, and a wrong
 * guess would misname every class after it. */
static trga_status parse_names(class_list *classes, char *text, arena *memory) {
    const char **names = NULL;
    int count = 0;
    int first_blank = 0;
    for (int number = 1; text != NULL; number++) {
        char *end = strchr(text, '\n');
        if (end != NULL) {
            *end++ = '\0';
        }
        const char *name = trim(text);
        text = end;
        if (name[0] == '\0') {
            first_blank = count > 0 && first_blank == 0 ? number : first_blank;
            continue;
        }
        if (first_blank > 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %d is blank; remove it, or name class %d there", classes->path,
                        first_blank, count);
        }
        const char **slot = ARENA_APPEND(memory, names, count);
        if (slot == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        *slot = name;
    }
    classes->names = names;
    classes->count = count;
    return TRGA_OK;
}

static trga_status read_names(class_list *classes, arena *memory) {
    char *text = NULL;
    TRY(text_file_read(&text, classes->path, LARGEST_CLASSES_FILE));
    char *copy = arena_copy_string(memory, text);
    memory_free(text);
    TRY(copy != NULL ? parse_names(classes, copy, memory) : TRGA_ERROR_MEMORY);
    if (classes->count < 2) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s names %s; put each class on a line of its own, in label order",
                    classes->path, classes->count == 0 ? "no class" : "only one class");
    }
    return TRGA_OK;
}

static trga_status take_names(class_list *classes, const trga_dataset_options *options) {
    if (options->classes_path != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "give `class_names` or `classes_path`, not both");
    }
    if (options->class_count == 0) {
        return FAIL(TRGA_ERROR_INVALID, "`class_names` needs their number in `class_count`");
    }
    for (int64_t i = 0; i < options->class_count; i++) {
        if (options->class_names[i] == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "`class_names[%" PRId64 "]` is NULL", i);
        }
    }
    classes->names = options->class_names;
    return TRGA_OK;
}

trga_status classes_from_options(class_list *classes, const trga_dataset_options *options,
                                 arena *memory) {
    *classes = (class_list){.count = options->class_count, .path = options->classes_path};
    if (options->class_count < 0 || options->class_count > MOST_CLASSES) {
        return FAIL(TRGA_ERROR_INVALID, "there cannot be %" PRId64 " classes; give from 1 to %d",
                    options->class_count, MOST_CLASSES);
    }
    if (options->class_names != NULL) {
        return take_names(classes, options);
    }
    return classes->path != NULL ? read_names(classes, memory) : TRGA_OK;
}

trga_status classes_assign(trga_dataset *data, const class_list *classes) {
    data->class_count = classes->count;
    if (classes->names == NULL) {
        return TRGA_OK;
    }
    const char **names = arena_allocate(&data->memory, (size_t)classes->count, sizeof *names);
    for (int64_t i = 0; names != NULL && i < classes->count; i++) {
        names[i] = arena_copy_string(&data->memory, classes->names[i]);
        if (names[i] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    data->class_names = names;
    return names != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}
