/* trga_report: reads the folders, and puts the runs together and each study apart. */
#include "triga/report.h"

#include <locale.h>

#include "base/versioned.h"
#include "report/source.h"

static void put_sources(page *p, const source *sources, int count) {
    const source *runs[TRGA_MAX_REPORT_FOLDERS];
    int run_count = 0;
    for (const source *s = sources; s < sources + count; s++) {
        runs[run_count] = s;
        run_count += s->study == NULL;
    }
    short_text title = {""};
    text_append(title.chars, sizeof title.chars, "%d %s", count,
                run_count == count ? "runs"
                : run_count == 0   ? "studies"
                                   : "runs and studies");
    page_begin(p, count == 1 ? sources->name : title.chars);
    if (run_count > 0) {
        runs_put(p, runs, run_count);
    }
    for (const source *s = sources; s < sources + count; s++) {
        if (s->study != NULL) {
            study_put(p, s, count == 1);
        }
    }
}

static trga_status write_report(const char *path, const char *const *folders, int count,
                                const char *plots) {
    page p = {.plots = plots};
    source *sources = page_allocate(&p, (size_t)count, sizeof *sources);
    for (int i = 0; i < count && p.error.status == TRGA_OK; i++) {
        error_save(&p.error, source_read(&sources[i], folders[i], &p.memory));
    }
    if (p.error.status == TRGA_OK) {
        put_sources(&p, sources, count);
    }
    for (int i = 0; sources != NULL && i < count; i++) {
        source_release(&sources[i]);
    }
    return page_end(&p, path);
}

trga_status trga_report(const char *path, const char *const *folders, int folder_count,
                        const trga_report_options *options) {
    REQUIRE(path);
    REQUIRE(folders);
    trga_report_options o;
    TRY(OPTIONS_READ(&o, options));
    if (folder_count < 1 || folder_count > TRGA_MAX_REPORT_FOLDERS) {
        return FAIL(TRGA_ERROR_INVALID, "a report takes from 1 to %d folders, not %d",
                    TRGA_MAX_REPORT_FOLDERS, folder_count);
    }
    for (int i = 0; i < folder_count; i++) {
        REQUIRE(folders[i]);
    }
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain == (locale_t)0) {
        return FAIL(TRGA_ERROR_MEMORY, "out of memory for a locale");
    }
    locale_t callers = uselocale(plain);
    trga_status status = write_report(path, folders, folder_count, o.plots);
    (void)uselocale(callers);
    freelocale(plain);
    return status;
}
