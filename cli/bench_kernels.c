#include "bench_kernels.h"

#include <math.h>
#include <string.h>

#include "precision.h"
#include "setup.h"
#include "workloads.h"

/* Kernels that take less of a workload's time than this are summed up in one line. */
#define LEAST_SHARE 0.002

static const flag kernel_table[] = {
    FLAG("workload", workload, TEXT, "A,B", "whose kernels to time; by default all"),
};

const flag_group kernel_flags = FLAG_GROUP("For " KERNELS_WORKLOAD, kernel_table);

typedef struct survey {
    trga_roofline limits;
    json_t *kernels;
    const workload *work;
    int exit_status; /* if it fails */
} survey;

static json_t *figure_unless_zero(double figure) {
    return json_figure(figure > 0 ? figure : NAN);
}

static bool add_kernel(const trga_kernel_time *k, void *user) {
    const survey *s = user;
    double bound = fmax(k->flops / s->limits.flops_per_s, k->bytes / s->limits.bytes_per_s);
    json_array_append_new(
        s->kernels, json_pack("{ss ss ss ss sI so so so so so}", "workload", s->work->name, "op",
                              k->name, "shapes", k->shapes, "method", k->method, "calls",
                              (json_int_t)k->calls, "ms", json_figure(1e3 * k->seconds),
                              "gflops_per_s", figure_unless_zero(1e-9 * k->flops / k->seconds),
                              "gb_per_s", json_figure(1e-9 * k->bytes / k->seconds), "of_roofline",
                              json_figure(bound / k->seconds), "onednn_ms",
                              figure_unless_zero(1e3 * k->library_seconds)));
    return true;
}

static double number(const json_t *kernel, const char *key) {
    return json_number_value(json_object_get(kernel, key));
}

static const char *word(const json_t *kernel, const char *key) {
    return json_string_value(json_object_get(kernel, key));
}

static double total_ms(const json_t *kernel) {
    return number(kernel, "calls") * number(kernel, "ms");
}

static void print_kernel(const json_t *k) {
    bool computes = number(k, "gflops_per_s") > 0;
    double rival = number(k, "onednn_ms");
    print_result("%-23s %-8s %5.0f %9.3f %7.1f %-7s %7.0f%% %7s  %s", word(k, "op"),
                 word(k, "method"), number(k, "calls"), number(k, "ms"),
                 number(k, computes ? "gflops_per_s" : "gb_per_s"), computes ? "GFLOP/s" : "GB/s",
                 100 * number(k, "of_roofline"),
                 rival > 0 ? text_of("%.2fx", rival / number(k, "ms")) : "", word(k, "shapes"));
}

static void print_kernels(const survey *s, size_t first) {
    size_t end = json_array_size(s->kernels);
    double total = 0;
    for (size_t i = first; i < end; i++) {
        total += total_ms(json_array_get(s->kernels, i));
    }
    print_result("%s", "");
    print_result("%-32s %5s %9s %7s %-7s %8s %7s  %s", text_of("%s, %.1f ms", s->work->name, total),
                 "calls", "ms each", "rate", "", "roofline", "oneDNN", "shapes");
    int64_t small_count = 0;
    double small_ms = 0;
    for (size_t i = first; i < end; i++) {
        const json_t *k = json_array_get(s->kernels, i);
        if (total_ms(k) >= LEAST_SHARE * total) {
            print_kernel(k);
        } else {
            small_count++;
            small_ms += total_ms(k);
        }
    }
    if (small_count > 0) {
        print_result("and %s, of %.3f ms in all, which --json lists",
                     text_plural(small_count, "brief kernel"), small_ms);
    }
}

static bool measure_limits(survey *s, trga_model *model, const settings *flags) {
    if (s->limits.flops_per_s > 0) {
        return true;
    }
    trga_status status = trga_model_roofline(&s->limits, model);
    s->exit_status = status == TRGA_ERROR_UNSUPPORTED ? EXIT_USAGE : EXIT_FAILED;
    if (!succeeded(status)) {
        return false;
    }
    output_release();
    if (!flags->json.integer) {
        print_result("devices   %s", describe_devices(model, flags));
        print_result("precision %s", precision_describe(flags));
        print_result("roofline  %.1f GFLOP/s in FP32, and %.1f GB/s", 1e-9 * s->limits.flops_per_s,
                     1e-9 * s->limits.bytes_per_s);
    }
    return true;
}

/* Creating a trainer compiles its step. `flags` is a copy, since it gets the workload's defaults.
 */
static bool time_workload(survey *s, settings flags) {
    int device_count = 0;
    if (!precision_resolve(&flags) || !resolve_batch(&device_count, &flags, s->work->batch_size)) {
        return false;
    }
    if (device_count > 1) {
        return REFUSE(KERNELS_WORKLOAD " times one device; name one with --devices");
    }
    trga_recipe recipe = workload_recipe(s->work, &flags);
    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    size_t first = json_array_size(s->kernels);
    bool done = workload_open(&model, s->work) && place_model(model, &flags) &&
                measure_limits(s, model, &flags) &&
                succeeded(trga_trainer_create(&trainer, model, &recipe));
    if (done) {
        print_status(text_of("Timing the kernels of %s", s->work->name));
        done = succeeded(trga_model_time_kernels(model, flags.seconds.number, add_kernel, s));
    }
    if (done && !flags.json.integer) {
        print_kernels(s, first);
    }
    trga_trainer_free(trainer);
    trga_model_free(model);
    return done;
}

/* With no survey, it only checks the names. */
static bool time_listed(survey *s, const char *names, const settings *flags) {
    for (const char *rest = names;; rest++) {
        size_t length = strcspn(rest, ", ");
        const workload *work = find_workload(text_of("%.*s", (int)length, rest));
        if (work == NULL) {
            return false;
        }
        if (s != NULL) {
            s->work = work;
            if (!time_workload(s, *flags)) {
                return false;
            }
        }
        rest += length;
        if (*rest == '\0') {
            return true;
        }
        rest += strspn(rest + 1, " ");
    }
}

int bench_kernels(settings *flags) {
    const setting *const used[] = {&flags->seconds,   &flags->devices,   &flags->threads,
                                   &flags->precision, &flags->opt_level, &flags->batch_size,
                                   &flags->workload,  &flags->json,      &flags->config};
    setting_default(&flags->devices, "cpu");
    const char *names = given(&flags->workload) ? flags->workload.text : workload_names();
    if (!refuse_other_flags(flags, &bench_command, used, COUNT_OF(used)) ||
        !time_listed(NULL, names, flags)) {
        return EXIT_USAGE;
    }
    survey s = {.limits = TRGA_INIT(trga_roofline),
                .kernels = allocated(json_array()),
                .exit_status = EXIT_USAGE};
    bool done = time_listed(&s, names, flags);
    if (done && flags->json.integer) {
        print_json(json_pack("{ss so so sO}", "workload", KERNELS_WORKLOAD, "peak_gflops_per_s",
                             json_figure(1e-9 * s.limits.flops_per_s), "peak_gb_per_s",
                             json_figure(1e-9 * s.limits.bytes_per_s), "kernels", s.kernels));
    }
    json_decref(s.kernels);
    return done ? EXIT_DONE : s.exit_status;
}
