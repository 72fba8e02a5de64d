/* Checks a study's flags, and measures its cells. */
#include "study.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "apart.h"
#include "files.h"
#include "precision.h"
#include "setup.h"
#include "subject.h"

enum { MOST_CELLS = 2000 }; /* as in a report */

static const flag study_table[] = {
    FLAG("precisions", precisions, TEXTS, "LIST", "compare these, such as fp32,fp16,bf16"),
    FLAG("batch-sizes", batch_sizes, COUNTS, "LIST", "at each of these, such as 128,256,512"),
    FLAG(
        "device-counts", device_counts, COUNTS, "LIST",
        "on this many of --devices, such as 1,2,4; the batch stays, unless it is given per device"),
    FLAG("out", out, TEXT, "DIR", "write the table, the plots and a report here"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace a study that --out holds"),
};

static const flag accuracy_table[] = {
    FLAG("data", data, TEXT, "DATA",
         "also train the workload's model on this in each cell, as `triga train` would, and score "
         "it"),
    FLAG("epochs", epochs, COUNT, "N", "of that training"),
    FLAG("steps", steps, COUNT, "N", "in place of --epochs"),
    FLAG("seed", seed, WHOLE, "N", "the same in every cell; default 0"),
};

const flag_group study_flags = FLAG_GROUP("Study", study_table);
const flag_group accuracy_flags = FLAG_GROUP("Accuracy in a study", accuracy_table);

/* The flags that a single timing has no use for. */
static const flag_group *const own_groups[] = {&study_flags, &accuracy_flags, &reading_flags};

static setting *first_given(settings *flags, const flag_group *group) {
    for (int i = 0; i < group->count; i++) {
        setting *value = setting_of(flags, &group->flags[i]);
        if (given(value) && (value->flag->kind != FLAG_SWITCH || value->integer)) {
            return value;
        }
    }
    return NULL;
}

bool study_is_wanted(settings *flags) {
    for (int i = 0; i < COUNT_OF(own_groups); i++) {
        if (first_given(flags, own_groups[i]) != NULL) {
            return true;
        }
    }
    return false;
}

/* ---- Flags ---------------------------------------------------------------------------------- */

static bool check_training_flags(settings *flags) {
    const setting *other = first_given(flags, &accuracy_flags);
    other = other != NULL ? other : first_given(flags, &reading_flags);
    if (!given(&flags->data)) {
        return other == NULL ||
               REFUSE("--%s does nothing without --data; add it, or drop this", other->flag->name);
    }
    if (flags->inference.integer) {
        return REFUSE("--data trains, which --inference does not time; drop one of them");
    }
    return given(&flags->out) || REFUSE("--data needs --out, for the runs that it trains");
}

static bool add_precision(study *grid, const char *name) {
    setting parsed = {.flag = grid->flags->precision.flag};
    if (!setting_parse(&parsed, name, ORIGIN_COMMAND_LINE, "an item of --precisions")) {
        return false;
    }
    for (int i = 0; i < grid->precision_count; i++) {
        if (strcmp(grid->precisions[i], parsed.text) == 0) {
            return REFUSE("--precisions has %s twice; remove one", parsed.text);
        }
    }
    grid->precisions[grid->precision_count++] = parsed.text;
    return true;
}

static bool read_precisions(study *grid, settings *flags) {
    /* None is there twice, so there are fewer than the choices have letters. */
    grid->precisions = allocate_lasting(strlen(flags->precision.flag->value_name), sizeof(char *));
    if (!given(&flags->precisions)) {
        return precision_resolve(flags) && add_precision(grid, flags->precision.text);
    }
    for (int64_t i = 0; i < flags->precisions.integer; i++) {
        const char *next = flags->precisions.texts[i];
        do {
            next += strspn(next, " ");
            size_t length = strcspn(next, ",");
            if (!add_precision(grid, text_of("%.*s", (int)length, next))) {
                return false;
            }
            next += length;
        } while (*next++ == ',');
    }
    return true;
}

/* A cell's precision outranks its companions, so each of those goes only where it means something.
 */
static void choose_precision(settings *flags, const char *precision) {
    setting *const companions[] = {&flags->opt_level, &flags->keep_fp32};
    for (int i = 0; i < COUNT_OF(companions); i++) {
        companions[i]->origin = given(companions[i]) ? ORIGIN_CONFIG : companions[i]->origin;
    }
    setting_impose(&flags->precision, precision);
}

static bool check_companions(const study *grid) {
    bool level_used = !given(&grid->flags->opt_level);
    bool layers_used = !given(&grid->flags->keep_fp32);
    for (int i = 0; i < grid->precision_count; i++) {
        settings cell = *grid->flags;
        choose_precision(&cell, grid->precisions[i]);
        if (!precision_resolve(&cell)) {
            return false;
        }
        level_used = level_used || given(&cell.opt_level);
        layers_used = layers_used || given(&cell.keep_fp32);
    }
    return (level_used && layers_used) || REFUSE("--%s suits none of --precisions; drop it",
                                                 level_used ? "keep-fp32" : "opt-level");
}

static bool resolve(study *grid, settings *flags, int64_t usual_batch) {
    if (processes().ranks > 1) {
        return REFUSE("a study starts processes of its own, so it cannot run under a launcher; "
                      "give it several --devices");
    }
    const setting *share = &flags->batch_size_per_device;
    if (given(share) && (!given(&flags->device_counts) || given(&flags->batch_sizes))) {
        return REFUSE("a study of batch sizes or precisions takes global batches; give "
                      "--batch-sizes in place of --batch-size-per-device");
    }
    if (!settings_exclude(&flags->precision, &flags->precisions) ||
        !settings_exclude(&flags->batch_size, &flags->batch_sizes) ||
        !settings_exclude(&flags->batch_size, &flags->batch_size_per_device) ||
        !check_training_flags(flags) || !read_precisions(grid, flags) || !check_companions(grid)) {
        return false;
    }
    setting_default(
        &flags->batch_sizes,
        text_of("%" PRId64, given(&flags->batch_size) ? flags->batch_size.integer : usual_batch));
    int64_t cells =
        grid->precision_count * flags->batch_sizes.integer * at_least_one(&flags->device_counts);
    if (cells > MOST_CELLS) {
        return REFUSE("the study would have %s; the limit is %d", text_plural(cells, "cell"),
                      MOST_CELLS);
    }
    grid->cell_count = (int)cells;
    if (!given(&flags->out)) {
        return !flags->overwrite.integer ||
               REFUSE("--overwrite does nothing without --out; name the study to replace");
    }
    if (path_exists(text_of("%s/metrics.jsonl", flags->out.text))) {
        return REFUSE("%s holds a run; choose another --out", flags->out.text);
    }
    return flags->overwrite.integer || !path_exists(text_of("%s/study.csv", flags->out.text)) ||
           REFUSE("%s holds a study already; give --overwrite, or another --out", flags->out.text);
}

/* ---- Cells ---------------------------------------------------------------------------------- */

typedef struct cell {
    const char *precision, *batch_size;
    const char *devices;      /* NULL for those of --devices */
    const char *name, *place; /* such as "bf16 at batch 128" and "3 of 20" */
    const char *run;          /* the name of the folder that it trains in */
} cell;

/* Also begins its line. */
static cell cell_at(json_t **line, const study *grid, int index) {
    const settings *flags = grid->flags;
    const setting *share = &flags->batch_size_per_device;
    int64_t column = index / grid->precision_count % at_least_one(&flags->device_counts);
    int64_t row = index / grid->precision_count / at_least_one(&flags->device_counts);
    int64_t batch_size = given(share) ? share->integer : flags->batch_sizes.items[row];
    cell at = {.precision = grid->precisions[index % grid->precision_count],
               .batch_size = text_of("%" PRId64, batch_size),
               .place = text_of("%d of %d", index + 1, grid->cell_count)};
    at.name = text_of("%s at batch %s", at.precision, at.batch_size);
    at.run = text_of("%s-%s", at.precision, at.batch_size);
    *line = allocated(json_pack("{ss sI}", "precision", at.precision,
                                given(share) ? "batch_size_per_device" : "batch_size",
                                (json_int_t)batch_size));
    if (given(&flags->device_counts)) {
        int64_t count = flags->device_counts.items[column];
        at.devices = grid->device_lists[column];
        at.name = text_of("%s on %s%s", at.name, given(share) && count > 1 ? "each of " : "",
                          text_plural(count, "device"));
        at.run = text_of("%s-%" PRId64, at.run, count);
        json_object_set_new(*line, "device_count", json_integer(count));
    }
    return at;
}

static settings flags_of(const cell *at, const command *chosen, const settings *whole) {
    settings flags;
    flags_derive(&flags, chosen, whole);
    choose_precision(&flags, at->precision);
    setting_impose(given(&flags.batch_size_per_device) ? &flags.batch_size_per_device
                                                       : &flags.batch_size,
                   at->batch_size);
    if (at->devices != NULL) {
        flags.devices = (setting){flags.devices.flag, ORIGIN_DEFAULT, .text = at->devices};
    }
    setting_impose(&flags.json, "true");
    return flags;
}

static outcome train_cell(const cell *at, const settings *whole, const char *model) {
    settings flags = flags_of(at, &train_command, whole);
    setting_impose(&flags.model, model);
    setting_impose(&flags.out, text_of("%s/runs/%s", whole->out.text, at->run));
    print_status(text_of("Training %s (%s)", at->name, at->place));
    return run_apart(&train_command, &flags, at->name);
}

static outcome time_cell(const cell *at, const settings *whole) {
    settings flags = flags_of(at, &bench_command, whole);
    for (int group = 0; group < COUNT_OF(own_groups); group++) {
        for (int i = 0; i < own_groups[group]->count; i++) {
            setting_clear(setting_of(&flags, &own_groups[group]->flags[i]));
        }
    }
    print_status(text_of("Timing %s (%s)", at->name, at->place));
    return run_apart(&bench_command, &flags, at->name);
}

/* Adds what it can measure to `line`. The outcome is that of the first part that failed. Training
 * comes first, so that bad data is refused at once; a run that diverges is still timed. */
static outcome measure(json_t *line, const cell *at, const settings *flags, const char *model) {
    static const char *const scores[] = {"val_accuracy", "val_loss"};
    outcome trained = given(&flags->data) ? train_cell(at, flags, model) : (outcome){0};
    for (int i = 0; trained.result != NULL && i < COUNT_OF(scores); i++) {
        json_object_set(line, scores[i], json_object_get(trained.result, scores[i]));
    }
    json_decref(trained.result);
    if (trained.exit_status == EXIT_USAGE || trained.signal != 0) {
        return trained;
    }
    outcome timed = time_cell(at, flags);
    json_object_update_new(line, timed.result);
    return trained.error != NULL && timed.signal == 0 ? trained : timed;
}

/* A cell that fails, as one that does not fit will, is a row of the table. Only a study in which
 * nothing could be timed is a failure, that of its first cell. */
static int measure_all(study *grid, const char *model) {
    const settings *flags = grid->flags;
    outcome first = {.error = ""};
    bool timed = false;
    for (int i = 0; i < grid->cell_count; i++) {
        json_t *line = NULL;
        cell at = cell_at(&line, grid, i);
        outcome ended = measure(line, &at, flags, model);
        if (ended.signal != 0) {
            json_decref(line);
            return EXIT_SIGNALLED + ended.signal;
        }
        json_array_append_new(grid->cells, line);
        first = i == 0 && ended.error != NULL ? ended : first;
        if (ended.error != NULL) {
            json_object_set_new(line, "error", json_text(ended.error));
            print_warning("%s: %s", at.name, ended.error);
        }
        const json_t *step_ms = json_object_get(line, "step_ms");
        if (step_ms != NULL) {
            timed = true;
            output_release();
            print_notice("%s: %.3f ms a step (%s)", at.name, json_number_value(step_ms), at.place);
        }
    }
    if (!timed) {
        print_error("%s", first.error);
    }
    return timed ? EXIT_DONE : first.exit_status;
}

int study_run(settings *flags, const char *model, int64_t usual_batch) {
    study grid = {.flags = flags};
    if (!resolve(&grid, flags, usual_batch)) {
        return EXIT_USAGE;
    }
    int status = study_find_devices(&grid, flags);
    if (status != EXIT_DONE) {
        return status;
    }
    const char *out = given(&flags->out) ? flags->out.text : "";
    size_t existing_length = path_existing_length(out);
    grid.cells = allocated(json_array());
    status = EXIT_USAGE;
    if (!given(&flags->out) || path_make_folders(out) ||
        REFUSE("--out: cannot write in a folder %s: %s", out, strerror(errno))) {
        status = measure_all(&grid, model);
    }
    bool interrupted = status > EXIT_SIGNALLED && json_array_size(grid.cells) > 0;
    if (status == EXIT_DONE || interrupted) {
        study_compare(&grid);
        bool written = !given(&flags->out) || study_write(&grid);
        study_print(&grid);
        status = written ? status : EXIT_FAILED;
    } else {
        path_remove_new_folders(out, existing_length);
    }
    json_decref(grid.cells);
    return status;
}
