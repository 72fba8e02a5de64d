/* A run's log and summary, and a study, each as a report reads it. */
#include "formats/run_files.h"
#include "input_file.h"
#include "triga/report.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {STUDY_FILE, RUN_METRICS_FILE, RUN_SUMMARY_FILE};
    file_path input = input_file(data, size, ".report");
    file_path folder = path_format("%s-folder", input.chars);
    (void)folder_make(folder.chars);
    for (int i = 0; i < 3; i++) {
        (void)link(input.chars, path_join(folder.chars, names[i]).chars);
        (void)trga_report(path_join(folder.chars, RUN_REPORT_FILE).chars,
                          (const char *const[]){folder.chars}, 1, NULL);
    }
    folder_remove_idle(folder.chars, "*.*", 0);
    (void)rmdir(folder.chars);
    (void)unlink(input.chars);
    return 0;
}
