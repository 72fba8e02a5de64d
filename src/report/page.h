/* A report while it is being written. Nothing here returns a status: a page remembers its first
 * failure. Numbers are printed in the C locale, which trga_report sets. */
#ifndef TRIGA_REPORT_PAGE_H
#define TRIGA_REPORT_PAGE_H

#include "base/memory.h"
#include "base/text.h"
#include "base/text_writer.h"
#include "formats/json.h"

typedef struct page {
    text_writer html;
    const char *plots;       /* the folder that also gets each plot, or NULL */
    const char **plot_names; /* those that have been taken */
    int plot_count;
    arena memory;
    saved_error error;
} page;

/* Markup, as it is. No text from a file or a path may go through it. */
#define PUT(to, ...) text_writer_print(to, __VA_ARGS__)

/* Any bytes, as the text of an element or of a quoted attribute. NULL is empty. */
void put_text(text_writer *to, const char *text);

/* `<TAG>text</TAG>`, where `tag` may go on with attributes. */
void put_element(text_writer *to, const char *tag, const char *text);

void page_begin(page *p, const char *title);

/* Writes the file unless anything has failed, and frees the page. */
trga_status page_end(page *p, const char *path);

/* Zeroed, and as lasting as the page; or NULL. */
void *page_allocate(page *p, size_t count, size_t size);

/* ---- Figures, of which NaN is a dash ---- */

/* A larger one is taken for NaN, so that no arithmetic on figures overflows. */
#define LARGEST_FIGURE 1e100

short_text text_count(double count);   /* 60,000 */
short_text text_figure(double figure); /* 0.2731, 1,204 or 3e-05 */
short_text text_percent(double share); /* 91.20% */
short_text text_duration(double seconds);

/* Members of an object, which may be NULL: NaN and NULL if it has none of that type. */
double member_figure(const json_t *object, const char *key);
const char *member_text(const json_t *object, const char *key);

#endif
