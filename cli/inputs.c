#include "inputs.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files.h"
#include "processes.h"

#define SPACES " \t\r\n"

/* ---- Standard input ------------------------------------------------------------------------- */

static const char STANDARD_INPUT[] = "/dev/stdin";

/* Readers go back to the start of a file, so a nameless copy takes the place of the pipe. */
static bool copy_standard_input(void) {
    char chunk[BUFSIZ];
    size_t count = fread(chunk, 1, sizeof chunk, stdin);
    if (count >= 2 && memcmp(chunk, "{\"", 2) == 0) {
        return REFUSE(
            "standard input looks like JSON Lines, which is told by a file's name; save it "
            "as a .jsonl file");
    }
    FILE *copy = tmpfile();
    bool copied = copy != NULL;
    for (; copied && count > 0; count = fread(chunk, 1, sizeof chunk, stdin)) {
        copied = fwrite(chunk, 1, count, copy) == count;
    }
    copied = copied && !ferror(stdin) && fflush(copy) == 0 && dup2(fileno(copy), STDIN_FILENO) >= 0;
    if (!copied) {
        print_error("cannot copy standard input to a temporary file: %s", strerror(errno));
    }
    if (copy != NULL) {
        (void)fclose(copy);
    }
    return copied;
}

bool inputs_take_standard_input(settings *flags) {
    int count = 0;
    for (int i = 0; !flags->literal.integer && i < flags->input_count; i++) {
        if (strcmp(flags->inputs[i], "-") == 0 || strcmp(flags->inputs[i], STANDARD_INPUT) == 0) {
            flags->inputs[i] = STANDARD_INPUT;
            count++;
        }
    }
    if (count > 0 && processes().ranks > 1) {
        return REFUSE("standard input does not reach every process; save it as a file");
    }
    return count > 1 ? REFUSE("standard input is named twice; name it once")
                     : count == 0 || copy_standard_input();
}

/* ---- Texts, told from mistyped file names ---------------------------------------------------- */

/* Such as ".csv" or ".jsonl", but not the end of "3.14" or of "wait...no". */
static bool has_file_ending(const char *input) {
    enum { LONGEST_ENDING = 7 };
    const char *dot = strrchr(input, '.');
    if (dot == NULL || dot == input || strchr(". ", dot[-1]) != NULL ||
        !isalpha((unsigned char)dot[1])) {
        return false;
    }
    size_t length = 0;
    while (isalnum((unsigned char)dot[1 + length])) {
        length++;
    }
    return dot[1 + length] == '\0' && length <= LONGEST_ENDING;
}

/* A slash counts in the first word, or at the end: "and/or" later in a sentence does not. */
static bool looks_like_path(const char *input) {
    return has_file_ending(input) || input[strcspn(input, SPACES "/")] == '/' ||
           (input[0] != '\0' && input[strlen(input) - 1] == '/');
}

static bool check_texts(const settings *flags) {
    for (int i = 0; !flags->literal.integer && i < flags->input_count; i++) {
        const char *input = flags->inputs[i];
        if (looks_like_path(input)) {
            return REFUSE("there is no file '%s'; correct its name, or add --literal if it is the "
                          "text itself",
                          input);
        }
        if (strpbrk(input, SPACES) == NULL) {
            print_warning("there is no file '%s', so it is taken as a text; --literal says so",
                          input);
        }
    }
    if (given(&flags->text) || flags->keep_columns.integer) {
        return REFUSE("--%s is for tables, and the inputs are texts; drop it",
                      given(&flags->text) ? "text" : "keep-columns");
    }
    return !given(&flags->pair) || flags->pair.integer == flags->input_count ||
           REFUSE("--pair is given %s for %s; give it once for each",
                  text_plural(flags->pair.integer, "time"),
                  text_plural(flags->input_count, "text"));
}

bool inputs_are_texts(bool *texts, const settings *flags) {
    int file_count = 0;
    int file = 0;
    int other = 0;
    for (int i = 0; !flags->literal.integer && i < flags->input_count; i++) {
        bool exists = path_exists(flags->inputs[i]);
        file_count += exists;
        *(exists ? &file : &other) = i;
    }
    *texts = file_count == 0;
    if (*texts) {
        return check_texts(flags);
    }
    if (file_count < flags->input_count) {
        return REFUSE("there is no file '%s', though '%s' is one; give only files, or only texts "
                      "with --literal",
                      flags->inputs[other], flags->inputs[file]);
    }
    return !given(&flags->pair) ||
           REFUSE("--pair is for texts, and '%s' is a file; name a table's columns with --text A,B",
                  flags->inputs[file]);
}
