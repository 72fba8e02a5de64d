/* `triga plan`: ranks the placements of a model, and prints the command for the best. */
#include <inttypes.h>

#include "cluster.h"
#include "files.h"
#include "placement.h"
#include "precision.h"
#include "recipe.h"
#include "setup.h"

#include "workloads.h"

enum { MOST_SHOWN = 12, USUAL_SEQ_LEN = 128, USUAL_BATCH_PER_DEVICE = 16 };

typedef struct planning {
    settings *flags;
    settings asked; /* as the user gave them */
    trga_cluster cluster;
    int devices;
    trga_model *model;
    trga_recipe recipe;
    ranking ranked;
} planning;

/* ---- The model and its recipe ---- */

static bool resolve_machine(planning *p) {
    settings *flags = p->flags;
    if (!given(&flags->cluster)) {
        int replicas = 0;
        p->devices = processes().ranks;
        return resolve_devices(&replicas, flags) &&
               (p->devices > 1 || succeeded(trga_device_count(&p->devices, flags->devices.text)));
    }
    setting *const of_here[] = {&flags->devices, &flags->threads, &flags->backend, &flags->timeout};
    for (int i = 0; i < COUNT_OF(of_here); i++) {
        if (!setting_unused(of_here[i], &flags->cluster,
                            "does nothing for a described --cluster; drop one of them")) {
            return false;
        }
    }
    bool valid = cluster_read(&p->cluster, flags->cluster.text, precision_needs_devices(flags));
    int64_t devices = (int64_t)p->cluster.hosts * p->cluster.devices_per_host;
    p->devices = (int)(devices < INT32_MAX ? devices : INT32_MAX); /* too many are refused later */
    return valid;
}

static void default_batch(settings *flags, int64_t rows) {
    setting_default(&flags->batch_size, text_of("%" PRId64, rows < INT32_MAX ? rows : INT32_MAX));
}

static bool open_workload(planning *p) {
    settings *flags = p->flags;
    setting *const of_model[] = {&flags->model,     &flags->model_config, &flags->task,
                                 &flags->seq_len,   &flags->image_size,   &flags->freeze,
                                 &flags->optimizer, &flags->momentum};
    for (int i = 0; i < COUNT_OF(of_model); i++) {
        if (!setting_unused(of_model[i], &flags->workload,
                            "does nothing for a --workload, which has its own; drop one of them")) {
            return false;
        }
    }
    const workload *work = find_workload(flags->workload.text);
    if (work == NULL) {
        return false;
    }
    default_batch(flags, work->batch_size);
    p->recipe = workload_recipe(work, flags);
    return workload_open(&p->model, work);
}

/* Without data a model has its own sizes, but for those that the flags give. */
static bool size_input(planning *p, trga_model_options *options) {
    settings *flags = p->flags;
    trga_shape usual = trga_model_input(p->model, 0)->shape;
    if (model_reads_text(p->model)) {
        int64_t positions = trga_model_longest_sequence(p->model);
        setting_default(&flags->seq_len,
                        text_of("%" PRId64, positions > 0 && positions < USUAL_SEQ_LEN
                                                ? positions
                                                : USUAL_SEQ_LEN));
    } else if (!setting_unused(&flags->seq_len, &flags->model, "is for a model of text; drop it")) {
        return false;
    }
    if (!given(&flags->image_size) || usual.rank != 4) {
        return setting_unused(&flags->image_size, &flags->model,
                              "is for a model of images; drop it");
    }
    options->input_shape =
        TRGA_SHAPE(usual.dims[1], flags->image_size.integer, flags->image_size.integer);
    trga_model_free(p->model);
    return open_model(&p->model, flags->model.text, options);
}

static bool open_named_model(planning *p) {
    settings *flags = p->flags;
    if (!given(&flags->model)) {
        return REFUSE("--model is missing; for example: %s", plan_command.example);
    }
    trga_model_options options = TRGA_INIT(trga_model_options);
    options.config = flags->model_config.text;
    options.task = given(&flags->task) ? (trga_task)(flags->task.integer + 1) : TRGA_TASK_INFER;
    options.replace_head = true;
    setting_default(&flags->optimizer, "adamw");
    if (!check_model_name(flags->model.text) ||
        !open_model(&p->model, flags->model.text, &options) || !size_input(p, &options) ||
        !freeze_model(p->model, flags)) {
        return false;
    }
    default_batch(flags, (int64_t)USUAL_BATCH_PER_DEVICE * p->devices);
    p->recipe = recipe_of_optimizer((trga_optimizer)flags->optimizer.integer);
    p->recipe.batch_size = flags->batch_size.integer;
    p->recipe.momentum = flags->momentum.number;
    p->recipe.seq_len = flags->seq_len.integer;
    p->recipe.loss_scale = precision_loss_scale(flags);
    return true;
}

/* ---- The report ---- */

static const char *with_flag(const char *line, const setting *value) {
    const char *name = value->flag->name;
    if (value->flag->kind == FLAG_SWITCH) {
        return value->integer ? text_of("%s --%s", line, name) : line;
    }
    for (int64_t i = 0; i < (value->flag->kind == FLAG_TEXTS ? value->integer : 1); i++) {
        line =
            text_of("%s --%s %s", line, name,
                    path_quoted(value->flag->kind == FLAG_TEXTS ? value->texts[i] : value->text));
    }
    return line;
}

static const char *launcher_of(const planning *p) {
    trga_world_info world = processes();
    int hosts = given(&p->flags->cluster) ? p->cluster.hosts : world.hosts;
    if (hosts > 1) {
        return text_of(
            "triga launch --nnodes %d --nproc-per-node %d --node-rank NODE --master-addr HOST -- ",
            hosts, p->devices / hosts);
    }
    return world.ranks > 1 ? text_of("triga launch --nproc-per-node %d -- ", world.ranks) : "";
}

/* It has the user's flags, the sizes that were assumed, and what the placement changes. */
static const char *command_for(const planning *p, const trga_placement *best) {
    settings flags = p->asked;
    flags.batch_size = p->flags->batch_size;
    flags.seq_len = p->flags->seq_len;
    placement_adopt(&flags, best);
    setting *const unsaid[] = {&flags.workload, &flags.cluster, &flags.json, &flags.config,
                               &flags.local_rank};
    setting *const grid[] = {&flags.tp, &flags.pp, &flags.zero};
    const char *line = given(&flags.workload)
                           ? text_of("%striga bench %s", launcher_of(p), flags.workload.text)
                           : text_of("%striga train --data DATA", launcher_of(p));
    for (int i = 0; i < COUNT_OF(unsaid); i++) {
        setting_clear(unsaid[i]);
    }
    for (int i = 0; i < COUNT_OF(grid); i++) {
        if (grid[i]->integer == (grid[i] != &flags.zero)) { /* its default */
            setting_clear(grid[i]);
        }
    }
    for (const flag_group *const *group = plan_command.groups; *group != NULL; group++) {
        for (int i = 0; i < (*group)->count; i++) {
            const setting *value = setting_of(&flags, &(*group)->flags[i]);
            line = value->origin != ORIGIN_NONE ? with_flag(line, value) : line;
        }
    }
    return line;
}

static json_t *placement_to_json(const planning *p, const trga_placement *it) {
    return json_pack("{si si si si si sb so so so so so so so}", "dp", it->data_parallel, "tp",
                     it->tensor_parallel, "pp", it->pipeline_parallel, "zero", it->zero,
                     "micro_batches", it->micro_batches, "recompute", it->recompute, "step_ms",
                     json_figure(1e3 * it->step_seconds), "samples_per_s",
                     json_figure((double)p->recipe.batch_size / it->step_seconds), "exchange_ms",
                     json_figure(1e3 * it->exchange_seconds), "bubble", json_figure(it->bubble),
                     "memory_mib", json_figure((double)it->memory / 0x1p20), "traffic_mib",
                     json_figure((double)it->traffic / 0x1p20), "command",
                     json_text(command_for(p, it)));
}

static void report_json(const planning *p) {
    json_t *candidates = json_array();
    for (int i = 0; i < p->ranked.count; i++) {
        json_array_append_new(candidates, placement_to_json(p, &p->ranked.placements[i]));
    }
    print_json(json_pack("{sb si sI sI sO so}", "calibrated", !given(&p->flags->cluster), "devices",
                         p->devices, "parameters", (json_int_t)count_parameters(p->model),
                         "batch_size", (json_int_t)p->recipe.batch_size, "best",
                         json_array_get(candidates, 0), "candidates", candidates));
}

static void report(const planning *p) {
    const settings *flags = p->flags;
    print_result("model     %s, %s, %s, batch %s%s",
                 given(&flags->model) ? flags->model.text : flags->workload.text,
                 text_plural(count_parameters(p->model), "parameter"), precision_describe(flags),
                 text_count(p->recipe.batch_size),
                 p->recipe.seq_len > 0 ? text_of(" of %s", text_plural(p->recipe.seq_len, "token"))
                                       : "");
    print_result(
        "devices   %s: %s", text_count(p->devices),
        given(&flags->cluster)
            ? text_of("%s. These are predictions from its description; nothing was measured",
                      flags->cluster.text)
            : "these are predictions, from kernels and links that were timed here");
    print_result("%s", "");
    print_result("%6s %4s %4s %4s %6s %9s %10s %11s %7s %10s %10s", "data", "tp", "pp", "zero",
                 "micro", "recompute", "step ms", "exchange ms", "bubble", "memory", "traffic");
    for (int i = 0; i < p->ranked.count && i < MOST_SHOWN; i++) {
        const trga_placement *it = &p->ranked.placements[i];
        print_result("%6d %4d %4d %4d %6d %9s %10.2f %11.2f %6.0f%% %10s %10s", it->data_parallel,
                     it->tensor_parallel, it->pipeline_parallel, it->zero, it->micro_batches,
                     it->recompute ? "yes" : "no", 1e3 * it->step_seconds,
                     1e3 * it->exchange_seconds, 100 * it->bubble, text_bytes(it->memory),
                     text_bytes(it->traffic));
    }
    if (p->ranked.count > MOST_SHOWN) {
        print_result("and %d slower ones, which --json lists", p->ranked.count - MOST_SHOWN);
    }
    print_result("%s", "");
    print_result("%s", command_for(p, p->ranked.placements));
}

static int plan(settings *flags) {
    planning p = {.flags = flags, .asked = *flags};

    bool done = precision_resolve(flags) && resolve_machine(&p) &&
                (given(&flags->workload) ? open_workload(&p) : open_named_model(&p)) &&
                placement_rank(&p.ranked, p.model, &p.recipe,
                               given(&flags->cluster) ? &p.cluster : NULL, flags);
    if (done) {
        output_release();
        (flags->json.integer ? report_json : report)(&p);
    }
    trga_model_free(p.model);
    return done ? EXIT_DONE : EXIT_USAGE;
}

static const flag subject_table[] = {
    FLAG("model", model, TEXT, "MODEL", "as for `triga train`, with its usual input and head"),
    MODEL_CONFIG_FLAG,
    FLAG("workload", workload, TEXT, "NAME", "one of `triga bench`'s, in place of --model"),
    FLAG("task", task, CHOICE, TASK_NAMES, "by default the model's own"),
    FLAG("seq-len", seq_len, COUNT, "N", "tokens in a sample; default 128"),
    FLAG("image-size", image_size, COUNT, "N", "the side of the square that the model sees"),
    FREEZE_FLAG,
    LOCAL_BN_FLAG,
    FLAG("optimizer", optimizer, CHOICE, "sgd|adam|adamw", "default adamw"),
    FLAG("momentum", momentum, FRACTION, "M", "for sgd"),
    FLAG("batch-size", batch_size, COUNT, "N", "samples in a step; by default 16 for each device"),
    FLAG("micro-batches", micro_batches, COUNT, "N", "by default the best number"),
};

static const flag cluster_table[] = {
    FLAG("cluster", cluster, TEXT, "HARDWARE",
         "in place of --devices: such as 4x8xh100, for 4 hosts of 8 GPUs, or a JSON file"),
};

static const flag_group subject_flags = FLAG_GROUP("Model and batch", subject_table);
static const flag_group cluster_flags = FLAG_GROUP("Hardware that is not here", cluster_table);

const command plan_command = {
    .name = "plan",
    .usage = "--model MODEL [FLAGS]",
    .summary = "Predict the time and memory of each placement, and print the best",
    .details = "It times the model's kernels on --devices, or works from a described --cluster. "
               "What the flags say of the placement is kept.",
    .example = "triga plan --model gpt2 --precision bf16 --cluster 4x8xh100",
    .groups = (const flag_group *const[]){&subject_flags, &training_precision_flags, &device_flags,
                                          &cluster_flags, &process_flags, &format_flags, NULL},
    .run = plan,
};
