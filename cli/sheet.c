/* Writes a CSV file aside, and renames it once it is whole. */
#include "sheet.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"
#include "signals.h"

static bool refuse_to_write(const sheet *out) {
    return REFUSE("%s: cannot write it: %s", out->path, strerror(errno));
}

/* Those of the file that it replaces, or of any new file. */
static mode_t permissions(const struct stat *replaced) {
    mode_t mask = umask(0);
    umask(mask);
    return replaced != NULL ? replaced->st_mode & 0777 : 0666 & ~mask;
}

bool sheet_begin(sheet *out, const char *path) {
    *out = (sheet){.path = path, .destination = path};
    struct stat old;
    char resolved[PATH_MAX];
    bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode)) {
        return REFUSE("%s is not a regular file; give --out another name", path);
    }
    if (replaces && realpath(path, resolved) != NULL) { /* so that a link stays one */
        out->destination = text_of("%s", resolved);
    }
    char *draft_path = (char *)text_of("%s.partial-XXXXXX", out->destination);
    int descriptor = mkstemp(draft_path);
    if (descriptor < 0) {
        return refuse_to_write(out);
    }
    out->draft_path = draft_path;
    signals_remove_on_exit(draft_path);
    (void)fchmod(descriptor, permissions(replaces ? &old : NULL)); /* not every disk has them */
    out->file = allocated(fdopen(descriptor, "w"));
    return true;
}

/* Such as -1, +2.5e-3, or -1,5 with a decimal comma. */
static bool is_signed_number(const char *text) {
    static const char digits[] = "0123456789";
    if (*text != '-' && *text != '+') {
        return false;
    }
    text++;
    size_t mantissa = strspn(text, "0123456789.,");
    bool has_digits = strcspn(text, digits) < mantissa;
    text += mantissa;
    if (*text == 'e' || *text == 'E') {
        text += text[1] == '-' || text[1] == '+' ? 2 : 1;
        has_digits = has_digits && strspn(text, digits) > 0;
        text += strspn(text, digits);
    }
    return has_digits && text[strspn(text, " ")] == '\0';
}

/* Spreadsheets skip leading blanks, and some take the full-width signs for the plain ones. */
static bool is_formula(const char *text) {
    static const char *const signs[] = {"=",  "+",      "-",      "@",      "\t",    "\r",
                                        "\n", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
    text += strspn(text, " ");
    for (int i = 0; i < COUNT_OF(signs); i++) {
        if (strncmp(text, signs[i], strlen(signs[i])) == 0) {
            return !is_signed_number(text);
        }
    }
    return false;
}

static void begin_cell(sheet *out) {
    if (out->in_row) {
        (void)fputc(',', out->file);
    }
    out->in_row = true;
}

void sheet_text(sheet *out, const char *text) {
    begin_cell(out);
    const char *quote = strpbrk(text, "\",;\t\r\n") != NULL ? "\"" : "";
    (void)fprintf(out->file, "%s%s", quote, is_formula(text) ? "'" : "");
    for (; *text != '\0'; text++) {
        if (*text == '"') {
            (void)fputc('"', out->file);
        }
        (void)fputc(*text, out->file);
    }
    (void)fputs(quote, out->file);
}

/* One that is not finite is left empty. Nine digits hold any float. */
void sheet_number(sheet *out, double number) {
    begin_cell(out);
    if (isfinite(number)) {
        (void)fprintf(out->file, "%.9g", number);
    }
}

bool sheet_end_row(sheet *out) {
    out->in_row = false;
    return (fputc('\n', out->file) != EOF && !ferror(out->file)) || refuse_to_write(out);
}

bool sheet_end(sheet *out, bool keep) {
    keep = keep && ((fflush(out->file) == 0 && fsync(fileno(out->file)) == 0 &&
                     rename(out->draft_path, out->destination) == 0) ||
                    refuse_to_write(out));
    (void)fclose(out->file);
    if (!keep) {
        unlink(out->draft_path);
    }
    signals_remove_on_exit(NULL);
    return keep;
}
