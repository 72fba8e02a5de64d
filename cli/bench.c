/* `triga bench`: times whole steps of a workload. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "bench_kernels.h"
#include "bench_links.h"
#include "placement.h"
#include "precision.h"
#include "profiling.h"
#include "random_batch.h"
#include "setup.h"
#include "study.h"
#include "subject.h"
#include "workloads.h"

enum { WARM_UP_STEPS = 3, FEWEST_TIMES = 3 };

/* A GPU is left to run ahead of the host, as in training, so its steps are timed in bursts. */
enum { USUAL_BURSTS = 10, LONGEST_BURST = 100 };

typedef struct benchmark {
    trga_model *model;
    trga_trainer *trainer; /* NULL for inference */
    random_batch batch;
    int64_t skipped_steps;
    double loss_scale;
    uint64_t free_at_first; /* of the first device's memory */
    int burst;              /* steps that are timed together */
    double *times;          /* seconds per step, of each burst in which none was skipped */
    size_t count, capacity;
    int64_t steps;   /* in those bursts */
    json_t *profile; /* NULL unless it is asked for */
} benchmark;

static uint64_t free_memory(const settings *flags) {
    trga_device_info info = TRGA_INIT(trga_device_info);
    return trga_device_describe(&info, flags->devices.text, 0) == TRGA_OK ? info.free_memory : 0;
}

/* As `triga quantize` does by default. */
static bool quantize(trga_model **model, batch_request request) {
    trga_quantize_options options = TRGA_INIT(trga_quantize_options);
    options.mode = model_convolves(*model) ? TRGA_QUANTIZE_STATIC : TRGA_QUANTIZE_DYNAMIC;
    request.rows = 2;
    bool done = (options.mode == TRGA_QUANTIZE_DYNAMIC ||
                 random_dataset_make(&options.calibration, *model, &request)) &&
                quantize_in_place(model, &options);
    trga_dataset_free(options.calibration);
    return done;
}

static bool prepare(benchmark *bench, const workload *work, settings *flags) {
    setting *const training_only[] = {&flags->local_bn, &flags->loss_scale, &flags->recompute,
                                      &flags->parallel, &flags->grad_dtype, &flags->clip_norm,
                                      &flags->balance,  &flags->ps};
    for (int i = 0; flags->inference.integer && i < COUNT_OF(training_only); i++) {
        if (!setting_unused(training_only[i], &flags->inference,
                            "does nothing with --inference; drop it")) {
            return false;
        }
    }
    int device_count = 0;
    if (!precision_resolve(flags) || !resolve_batch(&device_count, flags, work->batch_size)) {
        return false;
    }
    bench->free_at_first = free_memory(flags);
    trga_recipe recipe = workload_recipe(work, flags);
    batch_request request = {recipe.batch_size, work->seq_len, work->vocabulary, work->outputs,
                             !flags->inference.integer};
    bool int8 = precision_is_int8(flags) && flags->inference.integer;
    return workload_open(&bench->model, work) && (!int8 || quantize(&bench->model, request)) &&
           placement_choose(bench->model, &recipe, flags) && place_model(bench->model, flags) &&
           (flags->inference.integer ||
            succeeded(trga_trainer_create(&bench->trainer, bench->model, &recipe))) &&
           random_batch_make(&bench->batch, bench->model, &request);
}

/* Asking for a result waits for the devices, and so does a prediction. */
static trga_status step(benchmark *bench, bool waits) {
    if (bench->trainer != NULL && !waits) {
        return trga_trainer_step(NULL, bench->trainer, bench->batch.tensors, bench->batch.count);
    }
    if (bench->trainer != NULL) {
        trga_step_result result = TRGA_INIT(trga_step_result);
        trga_status status =
            trga_trainer_step(&result, bench->trainer, bench->batch.tensors, bench->batch.count);
        bench->skipped_steps = result.skipped_steps;
        bench->loss_scale = result.loss_scale;
        return status;
    }
    trga_tensor *output = NULL;
    trga_status status = trga_model_predict(&output, 1, bench->model, bench->batch.tensors,
                                            bench->batch.count, NULL);
    trga_tensor_free(output);
    return status;
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

/* A step that overflows skips the optimizer, so this goes on, in ever shorter bursts, to one that
 * has none. The library ends a run in which every step overflows. */
static trga_status time_burst(double *seconds, benchmark *bench) {
    for (;; bench->burst = (bench->burst + 1) / 2) {
        int64_t skipped = bench->skipped_steps;
        trga_status status = TRGA_OK;
        double start = seconds_now();
        for (int i = 1; i <= bench->burst && status == TRGA_OK; i++) {
            status = step(bench, i == bench->burst);
        }
        *seconds = (seconds_now() - start) / bench->burst;
        if (status != TRGA_OK || bench->skipped_steps == skipped) {
            return status;
        }
    }
}

/* Rank 0's clock decides for all, and for half of the time that is left at once. 0 ends it. */
static trga_status count_bursts(int64_t *bursts, const benchmark *bench, double end) {
    double left = end - seconds_now();
    *bursts = bench->count < FEWEST_TIMES || left > 0;
    if (processes().ranks > 1 && bench->count >= FEWEST_TIMES && left > 0) {
        *bursts += (int64_t)fmin(left / 2 / bench->times[bench->count - 1] / bench->burst,
                                 (double)bench->count);
    }
    return trga_world_broadcast(bursts, sizeof *bursts, 0);
}

/* Leaves the times sorted. */
static trga_status measure(benchmark *bench, double seconds) {
    trga_status status = TRGA_OK;
    double warm = 0;
    for (int i = 0; i < WARM_UP_STEPS && status == TRGA_OK; i++) {
        status = time_burst(&warm, bench);
    }
    if (is_gpu(trga_model_device(bench->model, 0))) {
        bench->burst = (int)fmax(1, fmin(seconds / USUAL_BURSTS / warm, LONGEST_BURST));
    }
    status =
        status == TRGA_OK ? trga_world_broadcast(&bench->burst, sizeof bench->burst, 0) : status;
    double end = seconds_now() + seconds;
    for (int64_t bursts = 0; status == TRGA_OK; bursts--) {
        status = bursts == 0 ? count_bursts(&bursts, bench, end) : TRGA_OK;
        if (status != TRGA_OK || bursts == 0) {
            break;
        }
        if (bench->count == bench->capacity) {
            bench->capacity = 2 * bench->capacity + 1024;
            bench->times = allocated(realloc(bench->times, bench->capacity * sizeof(double)));
        }
        status = time_burst(&bench->times[bench->count++], bench);
        bench->steps += bench->burst;
    }
    if (status == TRGA_OK) {
        qsort(bench->times, bench->count, sizeof(double), compare_times);
    }
    return status;
}

/* After the timing, which recording would disturb. */
static trga_status record(benchmark *bench, const settings *flags) {
    trga_status status = trga_model_record(bench->model, profiling_steps(flags));
    benchmark untimed = *bench;
    for (int i = profiling_steps(flags); i > 0 && status == TRGA_OK; i--) {
        status = step(&untimed, i == 1);
    }
    return status;
}

/* getrusage also counts the process that started this one, so it is the second choice. */
static double peak_resident_mib(void) {
    static const char key[] = "VmHWM:";
    double kib = 0;
    FILE *file = fopen("/proc/self/status", "r");
    if (file != NULL) {
        char line[256];
        while (fgets(line, sizeof line, file) != NULL) {
            kib = strncmp(line, key, strlen(key)) == 0 ? strtod(line + strlen(key), NULL) : kib;
        }
        (void)fclose(file);
    }
    struct rusage usage;
    if (kib == 0 && getrusage(RUSAGE_SELF, &usage) == 0) {
        kib = (double)usage.ru_maxrss;
#ifdef __APPLE__
        kib /= 1024;
#endif
    }
    return kib / 1024;
}

static bool report(const benchmark *bench, const workload *work, const settings *flags) {
    const double *peaks = gather_numbers(peak_resident_mib());
    if (peaks == NULL) {
        return false;
    }
    int ranks = processes().ranks;
    double peak = 0;
    for (int rank = 0; rank < ranks; rank++) {
        peak = fmax(peak, peaks[rank]);
    }
    const double *times = bench->times;
    double median = (times[(bench->count - 1) / 2] + times[bench->count / 2]) / 2;
    double rate = (double)flags->batch_size.integer / median;
    trga_memory_plan plan = memory_plan(bench->model);
    const char *mode = bench->trainer != NULL ? "training" : "inference";
    bool on_gpu = is_gpu(trga_model_device(bench->model, 0));
    double device_mib = ((double)bench->free_at_first - (double)free_memory(flags)) / 0x1p20;

    output_release();
    if (flags->json.integer) {
        json_t *line = json_pack(
            "{ss ss ss so ss ss* sI sI sI so so so so}", "workload", work->name, "triga",
            trga_version(), "mode", mode, "devices", json_text(chosen_devices(bench->model, flags)),
            "precision", flags->precision.text, "opt_level", flags->opt_level.text, "batch_size",
            (json_int_t)flags->batch_size.integer, "steps", (json_int_t)bench->steps,
            "skipped_steps", (json_int_t)bench->skipped_steps, "loss_scale",
            json_figure(bench->loss_scale), "step_ms", json_figure(1e3 * median), "samples_per_s",
            json_figure(rate), "peak_rss_mib", json_figure(peak));
        json_object_update_new(line,
                               json_pack("{sI sI sI}", "tp", (json_int_t)at_least_one(&flags->tp),
                                         "pp", (json_int_t)at_least_one(&flags->pp), "zero",
                                         (json_int_t)flags->zero.integer));
        if (ranks > 1) {
            json_t *each = json_array();
            for (int rank = 0; rank < ranks; rank++) {
                json_array_append_new(each, json_figure(peaks[rank]));
            }
            json_object_update_new(
                line, json_pack("{si so}", "processes", ranks, "rank_peak_rss_mib", each));
        }
        if (on_gpu) {
            json_object_set_new(line, "peak_device_mib", json_figure(device_mib));
        }
        print_json(with_profile(with_plan(line, &plan), bench->profile));
        return true;
    }
    print_result("workload  %s, %s, %s", work->name, mode, describe_batch(&plan, flags));
    print_result("precision %s%s", precision_describe(flags),
                 bench->trainer != NULL ? precision_describe_scale(flags) : "");
    print_result("devices   %s", describe_devices(bench->model, flags));
    print_result("step      %.3f ms (median of %s; 80%% between %.3f and %.3f)", 1e3 * median,
                 bench->steps > (int64_t)bench->count ? text_of("%zu bursts", bench->count)
                                                      : text_count(bench->steps),
                 1e3 * times[bench->count / 10], 1e3 * times[bench->count * 9 / 10]);
    if (bench->skipped_steps > 0) {
        print_result("skipped   %s that overflowed, which are not timed; the loss scale is %.9g",
                     text_plural(bench->skipped_steps, "step"), bench->loss_scale);
    }
    print_result("speed     %s samples/s", text_count(llround(rate)));
    print_result("memory    %.1f MiB at the peak%s; %.1f MiB planned", peak,
                 ranks > 1 ? " of the largest process" : "", (double)plan.total / 0x1p20);
    if (on_gpu) {
        print_result("          %.1f MiB taken on %s, with what its libraries hold", device_mib,
                     trga_model_device(bench->model, 0));
    }
    print_result("plan      %s", describe_plan(&plan));
    print_profile(bench->profile);
    return true;
}

static int run_benchmark(settings *flags) {
    setting_default(&flags->seconds, "5");
    if (strcmp(flags->operand, LINKS_WORKLOAD) == 0) {
        return bench_links(flags);
    }
    if (strcmp(flags->operand, KERNELS_WORKLOAD) == 0) {
        return bench_kernels(flags);
    }
    if (given(&flags->workload)) {
        print_error("--workload is for `triga bench " KERNELS_WORKLOAD "`; drop it");
        return EXIT_USAGE;
    }
    const workload *work = find_workload(flags->operand);
    if (work != NULL && study_is_wanted(flags)) {
        if (profiling_steps(flags) > 0 || given(&flags->trace_steps)) {
            print_error("--trace and --profile are for one timing, not a study; drop them");
            return EXIT_USAGE;
        }
        return study_run(flags, work->model, work->batch_size);
    }
    benchmark bench = {.loss_scale = 1, .burst = 1};
    int exit_status = EXIT_USAGE;
    if (work != NULL && profiling_check(flags) && prepare(&bench, work, flags)) {
        print_status(text_of("Timing %s for %g s", work->name, flags->seconds.number));
        trga_status status = measure(&bench, flags->seconds.number);
        status = status == TRGA_OK ? record(&bench, flags) : status;
        if (succeeded(status)) {
            bool profiled = profiling_finish(&bench.profile, bench.model, flags);
            exit_status = report(&bench, work, flags) && profiled ? EXIT_DONE : EXIT_FAILED;
        } else {
            exit_status = exit_status_of(status);
        }
    }
    free(bench.times);
    json_decref(bench.profile);
    random_batch_free(&bench.batch);
    trga_trainer_free(bench.trainer);
    trga_model_free(bench.model);
    return exit_status;
}

static const flag timing_table[] = {
    FLAG("seconds", seconds, POSITIVE, "S", "time at least this long, and 3 steps; default 5"),
    FLAG("inference", inference, SWITCH, "", "time the forward pass alone"),
    FLAG("clip-norm", clip_norm, POSITIVE, "NORM",
         "also clip the gradient, which no workload does by itself"),
    LOCAL_BN_FLAG,
};

static const flag_group timing_flags = FLAG_GROUP("Timing", timing_table);

const command bench_command = {
    .name = "bench",
    .operand = "WORKLOAD",
    .usage = "WORKLOAD [FLAGS]",
    .summary = "Time whole training steps on random data",
    .details =
        "WORKLOAD is linear (1024 to 512 values, MSE, batch 64), lenet (28x28, batch 256), "
        "resnet18-cifar (32x32, batch 64, Adam), resnet18 or resnet50 (224x224, batch 16, "
        "SGD with momentum), bert (128 tokens, batch 8, AdamW) or gpt2 (64 tokens, batch 4, "
        "AdamW). allreduce times the links between the devices instead, by size, and kernels times "
        "each kernel of the workloads against the CPU's peak and against oneDNN.",
    .example = "triga bench lenet --devices cpu:0-1 --seconds 10",
    .groups = (const flag_group *const[]){&timing_flags, &batch_flags, &training_precision_flags,
                                          &device_flags, &parallel_flags, &process_flags,
                                          &study_flags, &accuracy_flags, &reading_flags,
                                          &kernel_flags, &profiling_flags, &format_flags, NULL},
    .run = run_benchmark,
};
