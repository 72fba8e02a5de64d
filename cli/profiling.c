#include "profiling.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "files.h"

enum { USUAL_STEPS = 10 };

static const flag profiling_table[] = {
    FLAG("trace", trace, TEXT, "FILE", "write a timeline of every device, for ui.perfetto.dev"),
    FLAG("profile", profile, SWITCH, "", "print the time that each kind of op takes"),
    FLAG("trace-steps", trace_steps, COUNT, "N", "how many steps those record; default 10"),
};

const flag_group profiling_flags = FLAG_GROUP("Profiling", profiling_table);

int profiling_steps(const settings *flags) {
    if (!given(&flags->trace) && !flags->profile.integer) {
        return 0;
    }
    return given(&flags->trace_steps) ? (int)flags->trace_steps.integer : USUAL_STEPS;
}

static bool writes_trace(const settings *flags) {
    trga_world_info world = TRGA_INIT(trga_world_info);
    return given(&flags->trace) && (trga_world_describe(&world) != TRGA_OK || world.rank == 0);
}

bool profiling_check(const settings *flags) {
    if (given(&flags->trace_steps) && profiling_steps(flags) == 0) {
        return REFUSE(
            "--trace-steps does nothing without --trace or --profile; add one, or drop it");
    }
    if (!writes_trace(flags)) {
        return true;
    }
    const char *path = flags->trace.text;
    if (path_is_folder(path) || path[strlen(path) - 1] == '/') {
        return REFUSE("--trace: %s is a folder; name a file", path);
    }
    const char *slash = strrchr(path, '/');
    const char *folder = text_of("%.*s", slash != NULL ? (int)(slash - path) + 1 : 0, path);
    size_t length = path_existing_length(folder);
    const char *existing = length > 0 ? text_of("%.*s/.", (int)length, folder) : ".";
    return access(existing, W_OK) == 0 ||
           REFUSE("--trace: cannot write %s: %s", path, strerror(errno));
}

static bool write_trace(trga_model *model, const settings *flags) {
    const char *path = flags->trace.text;
    const char *slash = strrchr(path, '/');
    if (writes_trace(flags) && slash != NULL) { /* if this fails, the library says why */
        (void)path_make_folders(text_of("%.*s", (int)(slash - path), path));
    }
    return trga_model_write_trace(model, path) == TRGA_OK ||
           REFUSE("--trace: %s", trga_error_message());
}

static json_t *billions_a_second(double amount, double seconds) {
    return json_figure(amount > 0 ? 1e-9 * amount / seconds : NAN);
}

/* An exchange goes on while the rank works, so the wait for it gives no rate. */
static bool add_op(const trga_op_time *op, void *profile) {
    json_array_append_new(
        profile,
        json_pack("{ss sb sI so so so so}", "op", op->name, "exchange", op->is_exchange, "calls",
                  (json_int_t)op->calls, "ms", json_figure(1e3 * op->seconds), "bytes",
                  json_figure(op->bytes), "gflops_per_s", billions_a_second(op->flops, op->seconds),
                  "gb_per_s", billions_a_second(op->is_exchange ? 0 : op->bytes, op->seconds)));
    return true;
}

static double figure(const json_t *op, const char *key) {
    return json_number_value(json_object_get(op, key));
}

bool profiling_finish(json_t **profile, trga_model *model, const settings *flags) {
    *profile = flags->profile.integer ? allocated(json_array()) : NULL;
    if (*profile != NULL && !succeeded(trga_model_list_times(model, add_op, *profile))) {
        return false;
    }
    double total = 0;
    for (size_t i = 0; i < json_array_size(*profile); i++) {
        total += figure(json_array_get(*profile, i), "ms");
    }
    for (size_t i = 0; i < json_array_size(*profile); i++) {
        json_t *op = json_array_get(*profile, i);
        json_object_set_new(op, "share", json_figure(figure(op, "ms") / total));
    }
    return !given(&flags->trace) || write_trace(model, flags);
}

json_t *with_profile(json_t *line, json_t *profile) {
    if (profile != NULL) {
        json_object_set(line, "profile", profile);
    }
    return line;
}

static const char *describe_rate(const json_t *op) {
    if (json_is_true(json_object_get(op, "exchange"))) {
        return text_of("waiting for %s", text_bytes((uint64_t)figure(op, "bytes")));
    }
    return figure(op, "gflops_per_s") > 0 ? text_of("%.1f GFLOP/s", figure(op, "gflops_per_s"))
                                          : text_of("%.1f GB/s", figure(op, "gb_per_s"));
}

void print_profile(const json_t *profile) {
    if (json_array_size(profile) > 0) {
        print_result("%-28s %8s %11s %6s  %s", "op", "calls", "ms", "share", "rate");
    }
    for (size_t i = 0; i < json_array_size(profile); i++) {
        const json_t *op = json_array_get(profile, i);
        print_result("%-28s %8.0f %11.3f %5.1f%%  %s", json_string_value(json_object_get(op, "op")),
                     figure(op, "calls"), figure(op, "ms"), 100 * figure(op, "share"),
                     describe_rate(op));
    }
}
