/* Turns the flags that several commands share into a model on its devices. */
#include "setup.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "files.h"
#include "precision.h"

static const flag batch_table[] = {
    FLAG("batch-size", batch_size, COUNT, "N", "samples in a step, over all the devices"),
    FLAG("batch-size-per-device", batch_size_per_device, COUNT, "N",
         "samples in a step on each data-parallel device"),
    FLAG(
        "micro-batches", micro_batches, COUNT, "N",
        "cut each batch into N pieces, to save memory; by default as few as fit. Only batch norm's "
        "result changes"),
};

static const flag device_table[] = {
    FLAG("devices", devices, TEXT, "LIST",
         "auto (the default: the GPUs, or else cpu), a number, cpu, cpu:0-3, cuda, cuda:0,2, "
         "cuda:best or reference"),
    FLAG("threads", threads, COUNT, "N", "per device; by default they share out the cores"),
    FLAG("memory-limit", memory_limit, SIZE, "SIZE",
         "per device, such as 512M; by default its share of what is free"),
    FLAG("tp", tp, COUNT, "N", "devices that share each layer's weights; default 1"),
    FLAG("pp", pp, COUNT, "N",
         "stages of a pipeline; default 1. The devices that are left are data parallel"),
    FLAG("pp-split", pp_split, TEXT, "NAMES",
         "the layers at which the stages after the first begin, with commas; by default they are "
         "balanced"),
    FLAG("zero", zero, WHOLE, "0|1|2|3",
         "shard the optimizer's state over the data-parallel devices, the gradients too, or also "
         "the weights"),
};

static const flag parallel_table[] = {
    FLAG("parallel", parallel, CHOICE, "auto",
         "take the fastest placement that `triga plan` finds"),
    FLAG("grad-dtype", grad_dtype, CHOICE, "fp32|bf16",
         "how gradients travel between processes; bf16 is for slow links"),
    FLAG("balance", balance, SWITCH, "", "divide each batch in proportion to the devices' speeds"),
    FLAG("ps", ps, CHOICE, "sync|async",
         "update on parameter servers: in step, or as each worker's gradient arrives"),
    FLAG("servers", servers, COUNT, "N",
         "beside the first devices; by default one each, or for async one in four, up to 8"),
    FLAG("dedicated-servers", dedicated_servers, SWITCH, "",
         "the first ranks are only servers; by default 1 of them"),
    FLAG("staleness", staleness, WHOLE, "N",
         "the most updates that may pass while a gradient is made; by default twice the workers"),
};

enum { PS_SYNC, PS_ASYNC };

static const flag format_table[] = {JSON_FLAG, CONFIG_FLAG};

const flag_group batch_flags = FLAG_GROUP("Batch", batch_table);
const flag_group device_flags = FLAG_GROUP("Devices", device_table);
const flag_group parallel_flags = FLAG_GROUP("Parallel training", parallel_table);
const flag_group format_flags = FLAG_GROUP("Output", format_table);

/* A grid that does not divide the devices is the library's to refuse. */
static int count_replicas(int devices, const settings *flags) {
    int64_t replicas = devices / at_least_one(&flags->tp) / at_least_one(&flags->pp);
    replicas -= flags->dedicated_servers.integer ? at_least_one(&flags->servers) : 0;
    return replicas > 1 ? (int)replicas : 1;
}

bool resolve_devices(int *device_count, settings *flags) {
    setting_default(&flags->devices, "auto");
    if (trga_device_count(device_count, flags->devices.text) != TRGA_OK) {
        return REFUSE("--devices: %s", trga_error_message());
    }
    if (flags->zero.integer > 3) {
        return REFUSE("--zero must be 0, 1, 2 or 3, not %s", flags->zero.text);
    }
    if (flags->grad_dtype.origin == ORIGIN_CONFIG && processes().ranks == 1) {
        setting_clear(&flags->grad_dtype); /* as a recorded --backend is */
    }
    setting *const grid[] = {
        &flags->tp,      &flags->pp,      &flags->pp_split,         &flags->zero,
        &flags->balance, &flags->servers, &flags->dedicated_servers};
    for (int i = 0; i < COUNT_OF(grid); i++) { /* a recorded grid is for the recorded devices */
        if (grid[i]->origin == ORIGIN_CONFIG && flags->devices.origin == ORIGIN_COMMAND_LINE) {
            setting_clear(grid[i]);
        }
    }
    if (given(&flags->pp_split)) {
        int stages = 2;
        for (const char *c = flags->pp_split.text; *c != '\0'; c++) {
            stages += *c == ',';
        }
        setting_default(&flags->pp, text_of("%d", stages));
    }
    if (given(&flags->parallel) &&
        (given(&flags->batch_size_per_device) || given(&flags->scale_lr))) {
        return REFUSE("--%s depends on the placement, which is yet to be chosen; give --batch-size "
                      "and --lr for the whole batch",
                      given(&flags->scale_lr) ? "scale-lr" : "batch-size-per-device");
    }
    bool connected = check_backend(flags, *device_count);
    *device_count =
        flags->ps.integer == PS_ASYNC
            ? 1 /* each takes whole batches */
            : count_replicas(processes().ranks > 1 ? processes().ranks : *device_count, flags);
    return connected;
}

bool resolve_batch(int *device_count, settings *flags, int64_t usual_batch) {
    if (!resolve_devices(device_count, flags) ||
        !settings_exclude(&flags->batch_size, &flags->batch_size_per_device)) {
        return false;
    }
    setting *share = &flags->batch_size_per_device;
    if (given(share)) {
        const char *total = text_of("%" PRId64, share->integer * *device_count);
        if (!setting_parse(&flags->batch_size, total, share->origin,
                           "--batch-size-per-device times the number of devices")) {
            return false;
        }
        setting_clear(share);
    }
    setting_default(&flags->batch_size, text_of("%" PRId64, usual_batch));
    if (flags->micro_batches.integer > flags->batch_size.integer) {
        return REFUSE("--micro-batches %s is more than the %s of a batch; ask for fewer",
                      flags->micro_batches.text, text_plural(flags->batch_size.integer, "sample"));
    }
    return true;
}

static bool has_statistics(const trga_model *model) {
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        if (trga_model_parameter(model, i)->is_statistic) {
            return true;
        }
    }
    return false;
}

bool freeze_model(trga_model *model, const settings *flags) {
    for (int64_t i = 0; i < flags->freeze.integer; i++) {
        if (trga_model_freeze(model, flags->freeze.texts[i]) != TRGA_OK) {
            return REFUSE("--freeze: %s", trga_error_message());
        }
    }
    return true;
}

trga_device_options device_options(const settings *flags) {
    trga_device_options options = TRGA_INIT(trga_device_options);
    options.threads = (int)flags->threads.integer;
    options.micro_batches = (int)flags->micro_batches.integer;
    options.memory_limit = (uint64_t)flags->memory_limit.integer;
    options.timeout =
        processes().ranks > 1 ? 0 : flags->timeout.number; /* else it is the world's */
    options.tensor_parallel = (int)flags->tp.integer;
    options.pipeline_parallel = (int)flags->pp.integer;
    options.stage_starts = flags->pp_split.text;
    options.zero = (int)flags->zero.integer;
    options.local_batch_norm = flags->local_bn.integer;
    options.recompute = flags->recompute.integer;
    options.bf16_gradients = flags->grad_dtype.integer;
    options.balance = flags->balance.integer;
    options.pooling = given(&flags->ps) ? (trga_pooling)(flags->ps.integer + 1) : TRGA_ALL_REDUCE;
    options.servers = (int)flags->servers.integer;
    options.dedicated_servers = flags->dedicated_servers.integer;
    int64_t bound = flags->staleness.integer < INT32_MAX ? flags->staleness.integer : INT32_MAX;
    options.staleness = given(&flags->staleness) && bound == 0 ? TRGA_NEVER_STALE : (int)bound;
    return options;
}

bool place_model(trga_model *model, const settings *flags) {
    if (flags->local_bn.integer && !has_statistics(model)) {
        return REFUSE("--local-bn does nothing for a model without batch norm; drop it");
    }
    trga_device_options options = device_options(flags);
    bool late = precision_needs_devices(flags);
    return (late || precision_apply(model, flags)) &&
           succeeded(trga_model_to(model, flags->devices.text, &options)) &&
           (!late || precision_apply(model, flags));
}

static const char *describe_grid(int devices, const settings *flags) {
    const char *text = "";
    if (flags->tp.integer > 1) {
        text = text_of(", tensor parallel %s", flags->tp.text);
    }
    if (flags->pp.integer > 1) {
        text =
            text_of("%s, %s pipeline stages%s", text, flags->pp.text,
                    given(&flags->pp_split) ? text_of(" split at %s", flags->pp_split.text) : "");
    }
    if (flags->zero.integer > 0) {
        text = text_of("%s, ZeRO stage %s", text, flags->zero.text);
    }
    return text[0] != '\0' ? text_of("; data parallel %d%s", count_replicas(devices, flags), text)
                           : "";
}

const char *describe_devices(const trga_model *model, const settings *flags) {
    enum { MOST_LISTED = 8 };
    const char *text = "";
    int count = 0;
    for (; trga_model_device(model, count) != NULL; count++) {
        text = count < MOST_LISTED ? text_list(text, trga_model_device(model, count)) : text;
    }
    if (count > MOST_LISTED) {
        text = text_of("%s and %d more", text, count - MOST_LISTED);
    }
    trga_device_info info = TRGA_INIT(trga_device_info);
    if (trga_device_describe(&info, flags->devices.text, 0) == TRGA_OK) {
        text =
            text_of("%s (%s, %s, %s)", text, info.description, describe_cores(&info), info.kernels);
    }
    if (given(&flags->threads)) {
        text = text_of("%s, %s each", text, text_plural(flags->threads.integer, "thread"));
    }
    text = flags->local_bn.integer ? text_of("%s, local batch norm", text) : text;
    text = flags->grad_dtype.integer ? text_of("%s, bf16 gradients", text) : text;
    text = flags->balance.integer ? text_of("%s, balanced", text) : text;
    if (given(&flags->ps)) {
        text = text_of("%s, %s%s parameter servers", text,
                       flags->dedicated_servers.integer ? "dedicated " : "",
                       flags->ps.integer == PS_ASYNC ? "asynchronous" : "synchronous");
    }
    trga_world_info world = processes();
    if (world.ranks > 1) {
        count = world.ranks;
        text =
            text_of("%d processes on %s%s; rank 0 has %s", count, text_plural(world.hosts, "host"),
                    world.transport != NULL ? text_of(", over %s", world.transport) : "", text);
    }
    return text_of("%s%s", text, describe_grid(count, flags));
}

bool is_gpu(const char *device) {
    return strncmp(device, "cuda", strlen("cuda")) == 0;
}

const char *describe_cores(const trga_device_info *info) {
    return text_plural(info->cores, is_gpu(info->name) ? "multiprocessor" : "core");
}

const char *chosen_devices(const trga_model *model, const settings *flags) {
    if (strcmp(flags->devices.text, "auto") != 0) {
        return flags->devices.text;
    }
    const char *list = trga_model_device(model, 0);
    if (processes().ranks > 1) { /* from which each takes its own */
        return text_of("%.*s", (int)strcspn(list, ":"), list);
    }
    for (int i = 1; trga_model_device(model, i) != NULL; i++) {
        list = text_of("%s,%s", list, strchr(trga_model_device(model, i), ':') + 1);
    }
    return list;
}

void mention_gpus(const trga_model *model, const settings *flags) {
    if (is_gpu(trga_model_device(model, 0)) && !is_gpu(flags->devices.text)) {
        print_notice("using %s", describe_devices(model, flags));
    }
}

trga_memory_plan memory_plan(const trga_model *model) {
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    (void)trga_model_memory(&plan, model);
    return plan;
}

const char *describe_plan(const trga_memory_plan *plan) {
    return text_of(
        "weights %s%s, gradients %s, optimizer %s, activations %s%s, workspace %s",
        text_bytes(plan->parameters),
        plan->prepared > 0 ? text_of(" and %s prepared", text_bytes(plan->prepared)) : "",
        text_bytes(plan->gradients), text_bytes(plan->optimizer), text_bytes(plan->activations),
        plan->recompute ? " with recomputation" : "", text_bytes(plan->workspace));
}

const char *describe_batch(const trga_memory_plan *plan, const settings *flags) {
    return text_of("batch %s%s", flags->batch_size.text,
                   plan->micro_batches > 1
                       ? text_of(" in %s micro-batches", text_count(plan->micro_batches))
                       : "");
}

json_t *with_plan(json_t *line, const trga_memory_plan *plan) {
    json_object_update_new(line, json_pack("{sf sf sf sf sf sf si sb}", "planned_mib",
                                           (double)plan->total / 0x1p20, "parameters_mib",
                                           (double)plan->parameters / 0x1p20, "gradients_mib",
                                           (double)plan->gradients / 0x1p20, "optimizer_mib",
                                           (double)plan->optimizer / 0x1p20, "activations_mib",
                                           (double)plan->activations / 0x1p20, "workspace_mib",
                                           (double)plan->workspace / 0x1p20, "micro_batches",
                                           plan->micro_batches, "recompute", plan->recompute));
    json_object_set_new(line, "prepared_mib", json_real((double)plan->prepared / 0x1p20));
    return line;
}

bool is_builtin_model(const char *name) {
    for (int i = 0; trga_builtin_model(i) != NULL; i++) {
        if (strcmp(trga_builtin_model(i), name) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_on_hub(const char *name) {
    return strncmp(name, "hf:", strlen("hf:")) == 0;
}

bool check_model_name(const char *name) {
    if (is_builtin_model(name) || is_on_hub(name) || path_exists(name)) {
        return true;
    }
    guess best = {.word = name};
    const char *names = "";
    for (int i = 0; trga_builtin_model(i) != NULL; i++) {
        guess_consider(&best, trga_builtin_model(i));
        names = text_list(names, trga_builtin_model(i));
    }
    return REFUSE("there is no model, run or file '%s'; %s", name,
                  best.nearest != NULL ? text_of("did you mean %s?", best.nearest)
                                       : text_of("the built-in models are %s", names));
}

void expect_download(const char *name) {
    if (is_on_hub(name) || strcmp(name, "fashion-mnist") == 0) {
        output_release();
    }
}

bool open_model(trga_model **model, const char *name, const trga_model_options *options) {
    expect_download(name);
    return succeeded(trga_model_open(model, name, options));
}

bool open_weights(trga_weights **weights, const char *name) {
    expect_download(name);
    return succeeded(trga_weights_open(weights, name));
}

int64_t count_elements(trga_shape shape) {
    uint64_t count = 1; /* may wrap on the way to a dimension of 0 */
    for (int axis = 0; axis < shape.rank; axis++) {
        count *= (uint64_t)shape.dims[axis];
    }
    return (int64_t)count;
}

int64_t count_parameters(const trga_model *model) {
    int64_t count = 0;
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        const trga_tensor_info *tensor = trga_model_parameter(model, i);
        count += tensor->is_statistic ? 0 : count_elements(tensor->shape);
    }
    return count;
}

double seconds_now(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
