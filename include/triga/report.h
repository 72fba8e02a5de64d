/* Pages that plot and compare runs. See docs/reports.md. */
#ifndef TRIGA_REPORT_H
#define TRIGA_REPORT_H

#include "triga/common.h"

#define TRGA_MAX_REPORT_FOLDERS 64

typedef struct trga_report_options {
    size_t size;
    const char *plots; /* a folder, which also gets each line plot as an SVG file */
} trga_report_options;

/* Writes one HTML file that needs no other: whole, or not at all. Each folder holds a run, which
 * may still be going, or a study of `triga bench`. */
TRGA_API trga_status trga_report(const char *path, const char *const *folders, int folder_count,
                                 const trga_report_options *options);

#endif
