/* Flags as tables, from which parsing, --help, --config and a run's config.json all derive. */
#ifndef TRIGA_CLI_FLAGS_H
#define TRIGA_CLI_FLAGS_H

#include "output.h"

typedef enum flag_kind {
    FLAG_SWITCH,      /* `integer` is 0 or 1; takes no value, or =true or =false */
    FLAG_TEXT,        /* not empty */
    FLAG_PROSE,       /* may be empty */
    FLAG_TEXTS,       /* may be repeated: `integer` of them in `texts` */
    FLAG_CHOICE,      /* `integer` is its place among the words of a `value_name` like "a|b" */
    FLAG_COUNT,       /* `integer`, from 1 to INT32_MAX */
    FLAG_WHOLE,       /* `integer`, from 0 */
    FLAG_SIZE,        /* `integer`, in bytes, written with a unit */
    FLAG_POSITIVE,    /* `number` */
    FLAG_NONNEGATIVE, /* `number` */
    FLAG_FRACTION,    /* `number`, at least 0 and below 1 */
    FLAG_COUNTS,      /* `integer` increasing counts in `items` */
    FLAG_OBJECT       /* a JSON object or a file that holds one; `text` is the object */
} flag_kind;

/* Where a value came from, weakest first. */
typedef enum origin { ORIGIN_NONE, ORIGIN_DEFAULT, ORIGIN_CONFIG, ORIGIN_COMMAND_LINE } origin;

/* A flag's value. All but `flag` is zero while it has none. */
typedef struct setting {
    const struct flag *flag;
    origin origin;
    const char *text;
    int64_t integer;
    double number;
    const int64_t *items;
    const char *const *texts;
} setting;

/* A field for each flag of any command. */
typedef struct settings {
    const char *operand;
    const char **inputs; /* the operands after it */
    int input_count;
    bool runs_on_ids; /* the command reads no text, so a model of text needs no tokenizer */
    setting model, weights, init, model_config, seed, freeze;
    setting data, val_data, val_split, classes, no_shuffle, split;
    setting task, target, class_weights, image_size, val_resize, augment, skip_bad;
    setting tokenizer, text, seq_len, literal, pair;
    setting prompt, max_tokens, temperature, top_k;
    setting eval_every, eval_samples, keep, best_metric, patience;
    setting resume, stop_after, checkpoint_every;
    setting epochs, steps, seconds, inference;
    setting batch_size, batch_size_per_device, micro_batches;
    setting optimizer, lr, scale_lr, momentum, nesterov, weight_decay, weight_decay_on;
    setting schedule, lr_milestones, lr_gamma, warmup, clip_norm, label_smoothing;
    setting precision, opt_level, keep_fp32, loss_scale, recompute;
    setting mode, ranges, percentile, calibration_samples, max_drop, qat, prune;
    setting precisions, batch_sizes, device_counts;
    setting format, dtype;
    setting trace, profile, trace_steps;
    setting devices, threads, memory_limit, timeout, local_bn;
    setting tp, pp, pp_split, zero, parallel, backend, local_rank, grad_dtype;
    setting workload, cluster;
    setting balance, ps, servers, dedicated_servers, staleness;
    setting nproc_per_node, nnodes, node_rank, master_addr, master_port, max_restarts;
    setting out, log_every, overwrite, json, config, keep_columns, logits, plots;
} settings;

typedef struct flag {
    const char *name;
    size_t offset; /* of its setting */
    flag_kind kind;
    const char *value_name;
    const char *help;
} flag;

#define FLAG(name, field, kind, value_name, help)                                                  \
    { name, offsetof(settings, field), FLAG_##kind, value_name, help }

typedef struct flag_group {
    const char *title;
    const flag *flags;
    int count;
} flag_group;

#define FLAG_GROUP(title, flags)                                                                   \
    { title, flags, COUNT_OF(flags) }

typedef struct command {
    const char *name;
    const char *operand;  /* the name of the one that it requires, or NULL */
    bool repeats_operand; /* the others go in `inputs` */
    bool takes_inputs;    /* one or more, after the operand */
    bool runs_operand;    /* so all that follows it is its own, as inputs */
    const char *usage;
    const char *summary;
    const char *details;
    const char *example;
    const flag_group *const *groups; /* ends with NULL */
    int (*run)(settings *flags);     /* returns the exit status */
} command;

extern const command train_command, eval_command, predict_command, generate_command,
    quantize_command, export_command, bench_command, devices_command, inspect_command, plan_command,
    launch_command, report_command, manual_command, completion_command;

/* All of them, and then NULL. */
extern const command *const commands[];

/* The `index`th flag of a command, over all its groups, or NULL past the last. */
const flag *flag_at(const command *chosen, int index);

/* How often `launch` has started its ranks again. */
#define RESTART_COUNT_VARIABLE "TRIGA_RESTART_COUNT"

/* Functions here that return false have printed the error. */

/* Reads the arguments that follow the command's name, then the file that --config names. */
bool flags_parse(settings *flags, const command *chosen, int count, char *const *arguments);

/* Makes the flags of one command from those of them that the user gave to another. */
void flags_derive(settings *flags, const command *chosen, const settings *source);

/* Gives each of the settings that has no value the one that a run's config.json records, as if from
 * --config. The folder is rank 0's, and need not hold a run. */
bool flags_inherit(setting *const *heirs, int count, const char *run);

void flags_print_help(const command *chosen);

/* Every setting that has a value, as --config reads it. The caller releases the object. */
json_t *flags_to_json(const settings *flags, const command *chosen);

static inline setting *setting_of(const settings *flags, const flag *entry) {
    return (setting *)((const char *)flags + entry->offset);
}

/* Whether the user gave the flag, on the command line or in a file. */
static inline bool given(const setting *value) {
    return value->origin >= ORIGIN_CONFIG;
}

/* Gives the setting a value, unless it has one from a stronger origin. An error begins with
 * `subject`, which is how the user named the flag. */
bool setting_parse(setting *value, const char *text, origin from, const char *subject);

/* Gives the setting this value if it has none. */
void setting_default(setting *value, const char *text);
void setting_default_choice(setting *value, int64_t place);

/* Gives it this value, which is valid, as if from the command line. */
void setting_impose(setting *value, const char *text);

void setting_clear(setting *value);

/* For flags that contradict each other: the command line wins over --config, and two from the
 * same place are refused. */
bool settings_exclude(setting *a, setting *b);

/* For a flag that would do nothing, given the value of `cause`: it is dropped if `cause` has a
 * stronger origin, and refused otherwise, with `reason` after its name. */
bool setting_unused(setting *value, const setting *cause, const char *reason);

/* For an operand that takes only some of its command's flags. */
bool refuse_other_flags(const settings *flags, const command *chosen, const setting *const *used,
                        int used_count);

#endif
