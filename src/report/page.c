#include "report/page.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "report/style.h"

/* Control characters, and those that turn the text after them around. */
static bool is_unfit(uint32_t c) {
    return c == NO_CHARACTER || c < 0x20 || (c >= 0x7F && c < 0xA0) ||
           (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069) || c == 0xFFFE ||
           c == 0xFFFF;
}

void put_text(text_writer *to, const char *text) {
    const uint8_t *bytes = (const uint8_t *)(text != NULL ? text : "");
    for (byte_cursor in = {bytes, bytes + strlen((const char *)bytes)}; in.at < in.end;) {
        uint32_t c = utf8_next(&in);
        char encoded[4];
        if (c != 0 && c < 0x80 && strchr("<>&\"'", (int)c) != NULL) {
            PUT(to, "&#%d;", (int)c);
        } else {
            text_writer_append(to, encoded,
                               (size_t)(utf8_put(encoded, is_unfit(c) ? 0xFFFD : c) - encoded));
        }
    }
}

void put_element(text_writer *to, const char *tag, const char *text) {
    PUT(to, "<%s>", tag);
    put_text(to, text);
    PUT(to, "</%.*s>", (int)strcspn(tag, " "), tag);
}

/* The policy lets the page run nothing and fetch nothing, whatever is in it. */
void page_begin(page *p, const char *title) {
    PUT(&p->html, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                  "<meta name=\"generator\" content=\"triga " TRGA_VERSION "\">\n"
                  "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                  "<meta http-equiv=\"Content-Security-Policy\" "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
                  "<link rel=\"icon\" href=\"data:,\">\n");
    put_element(&p->html, "title", title);
    PUT(&p->html, "\n<style>\n%s%s</style>\n</head>\n<body>\n<main>\n", plot_style, page_style);
    put_element(&p->html, "h1", title);
}

trga_status page_end(page *p, const char *path) {
    PUT(&p->html, "\n<footer>triga " TRGA_VERSION "</footer>\n</main>\n</body>\n</html>\n");
    error_save(&p->error, p->html.status);
    if (p->error.status == TRGA_OK) {
        error_save(&p->error, file_write(path, p->html.chars, p->html.length));
    }
    memory_free(p->html.chars);
    arena_release(&p->memory);
    return error_restore(&p->error);
}

void *page_allocate(page *p, size_t count, size_t size) {
    void *memory = arena_allocate(&p->memory, count, size);
    error_save(&p->error, memory != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    return memory;
}

/* ---- Figures ---- */

static short_text printed(const char *format, ...) PRINTF_LIKE(1);

static short_text printed(const char *format, ...) {
    short_text text;
    va_list arguments;
    va_start(arguments, format);
    text_format_line(text.chars, sizeof text.chars, format, arguments);
    va_end(arguments);
    return text;
}

static const short_text dash = {"\u2013"};

short_text text_count(double count) {
    if (!(fabs(count) < 1e15)) {
        return isnan(count) ? dash : printed("%.4g", count);
    }
    short_text digits = printed("%.0f", fabs(count));
    short_text text = {""};
    char *next = text.chars;
    if (count <= -1) {
        *next++ = '-';
    }
    for (size_t i = 0, length = strlen(digits.chars); i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0) {
            *next++ = ',';
        }
        *next++ = digits.chars[i];
    }
    return text;
}

short_text text_figure(double figure) {
    return fabs(figure) < 1000 ? printed("%.4g", figure) : text_count(figure);
}

short_text text_percent(double share) {
    return !(fabs(share) < LARGEST_FIGURE) ? dash : printed("%.2f%%", 100 * share);
}

short_text text_duration(double seconds) {
    if (isnan(seconds)) {
        return dash;
    }
    return seconds < 100    ? printed("%.3g s", seconds)
           : seconds < 6000 ? printed("%.1f min", seconds / 60)
                            : printed("%.1f h", seconds / 3600);
}

double member_figure(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    double figure = json_is_number(value) ? json_number_value(value) : NAN;
    return fabs(figure) < LARGEST_FIGURE ? figure : NAN;
}

const char *member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
