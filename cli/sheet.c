#include "sheet.h"

#include <math.h>
#include <string.h>

#include "text.h"

bool sheet_begin(sheet *out, const char *path) {
    out->in_row = false;
    return draft_begin(&out->draft, path);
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
        (void)fputc(',', out->draft.file);
    }
    out->in_row = true;
}

void sheet_text(sheet *out, const char *text) {
    begin_cell(out);
    const char *quote = strpbrk(text, "\",;\t\r\n") != NULL ? "\"" : "";
    (void)fprintf(out->draft.file, "%s%s", quote, is_formula(text) ? "'" : "");
    for (; *text != '\0'; text++) {
        if (*text == '"') {
            (void)fputc('"', out->draft.file);
        }
        (void)fputc(*text, out->draft.file);
    }
    (void)fputs(quote, out->draft.file);
}

/* One that is not finite is left empty. Nine digits hold any float. */
void sheet_number(sheet *out, double number) {
    begin_cell(out);
    if (isfinite(number)) {
        (void)fprintf(out->draft.file, "%.9g", number);
    }
}

bool sheet_end_row(sheet *out) {
    out->in_row = false;
    (void)fputc('\n', out->draft.file);
    return draft_is_sound(&out->draft);
}
