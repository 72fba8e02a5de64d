/* `triga report`: plots and compares runs and studies. */
#include <stdio.h>
#include <string.h>

#include "files.h"
#include "setup.h"

static bool holds_a_report(const char *path) {
    char start[256] = "";
    FILE *file = path_is_file(path) ? fopen(path, "rb") : NULL;
    if (file != NULL) {
        start[fread(start, 1, sizeof start - 1, file)] = '\0';
        (void)fclose(file);
    }
    return strstr(start, "<meta name=\"generator\" content=\"triga ") != NULL;
}

static bool check_out(const settings *flags) {
    const char *out = flags->out.text;
    if (path_is_folder(out) || out[strlen(out) - 1] == '/') {
        return REFUSE("--out %s is a folder; name a file, such as report.html", out);
    }
    return !path_exists(out) || flags->overwrite.integer || holds_a_report(out) ||
           REFUSE("%s is not a report, and would be lost; choose another --out, or replace it with "
                  "--overwrite",
                  out);
}

static int report(settings *flags) {
    setting_default(&flags->out, "report.html");
    if (!check_out(flags)) {
        return EXIT_USAGE;
    }
    int count = 1 + flags->input_count;
    const char **folders = allocate_lasting((size_t)count, sizeof *folders);
    for (int i = 0; i < count; i++) {
        folders[i] = i == 0 ? flags->operand : flags->inputs[i - 1];
    }
    const char *out = flags->out.text;
    size_t existing_length = 0;
    if (!out_file_begin(&existing_length, out)) {
        return EXIT_USAGE;
    }
    trga_status status = trga_report(out, folders, count,
                                     TRGA_OPTIONS(trga_report_options, .plots = flags->plots.text));
    int exit_status = out_file_end(status, out, existing_length);
    if (exit_status != EXIT_DONE) {
        return exit_status;
    }
    output_release();
    if (flags->json.integer) {
        print_json(json_pack("{so}", "path", json_text(out)));
    } else {
        print_result("Wrote %s", out);
    }
    return EXIT_DONE;
}

static const flag output_table[] = {
    FLAG("out", out, TEXT, "FILE", "the page; default report.html. An earlier report is replaced"),
    FLAG("plots", plots, TEXT, "DIR", "also write each line plot here, as an SVG file"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace a file that is not a report"),
    JSON_FLAG,
    CONFIG_FLAG,
};

static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command report_command = {
    .name = "report",
    .operand = "DIR",
    .repeats_operand = true,
    .usage = "DIR... [FLAGS]",
    .summary = "Plot and compare runs and studies, in one HTML file",
    .details = "Each DIR holds a run, which may still be going, or a study by `triga bench`. The "
               "runs are laid over each other.",
    .example = "triga report runs/lenet-1 runs/lenet-2 --out compare.html",
    .groups = (const flag_group *const[]){&output_flags, NULL},
    .run = report,
};
