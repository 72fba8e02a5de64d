/* What the commands that run a model share: its flags, its name and its devices. Functions that
 * return false have printed the error. */
#ifndef TRIGA_CLI_SETUP_H
#define TRIGA_CLI_SETUP_H

#include "processes.h"

extern const flag_group batch_flags, device_flags, parallel_flags, format_flags;

#define MODEL_CONFIG_FLAG                                                                          \
    FLAG("model-config", model_config, OBJECT, "FILE",                                             \
         "a built-in model's own settings: a JSON file, or the object itself")
#define WEIGHTS_FLAG                                                                               \
    FLAG("weights", weights, TEXT, "FILE",                                                         \
         "load weights: a run, a .safetensors or .pt file, a Hugging Face folder, or "             \
         "hf:OWNER/NAME")
#define TOKENIZER_FLAG                                                                             \
    FLAG("tokenizer", tokenizer, TEXT, "SOURCE",                                                   \
         "in place of the model's own: a Hugging Face folder, hf:OWNER/NAME, a tokenizer.json or " \
         "vocab.txt, bytes or bytes-bert")
#define TEXT_FLAG                                                                                  \
    FLAG("text", text, TEXTS, "COLUMN",                                                            \
         "the column of a table that holds text; twice, or A,B, for pairs of texts")
#define SEQ_LEN_FLAG                                                                               \
    FLAG("seq-len", seq_len, COUNT, "N",                                                           \
         "the most tokens in a sample; by default what suits the model")
#define CLASSES_FLAG                                                                               \
    FLAG("classes", classes, TEXT, "FILE", "class names, one per line, in label order")
#define SKIP_BAD_FLAG                                                                              \
    FLAG("skip-bad", skip_bad, SWITCH, "", "leave out, and list, what cannot be read")
#define FREEZE_FLAG                                                                                \
    FLAG("freeze", freeze, TEXTS, "GLOB",                                                          \
         "leave the parameters that match, such as 'layer1.*', as they are; may be repeated")
#define LOCAL_BN_FLAG                                                                              \
    FLAG("local-bn", local_bn, SWITCH, "",                                                         \
         "batch norm over each device's share, not the whole batch")
#define JSON_FLAG FLAG("json", json, SWITCH, "", "print JSON Lines; the last line is the result")
#define CONFIG_FLAG                                                                                \
    FLAG("config", config, TEXT, "FILE", "read flags from JSON; those given here win")

static inline int64_t at_least_one(const setting *count) {
    return count->integer > 1 ? count->integer : 1;
}

/* Counts the data-parallel devices, of all the processes. */
bool resolve_devices(int *device_count, settings *flags);

/* The same, and leaves the global batch in --batch-size, by default `usual_batch`. */
bool resolve_batch(int *device_count, settings *flags, int64_t usual_batch);

bool freeze_model(trga_model *model, const settings *flags);

trga_device_options device_options(const settings *flags);

/* Gives the model its resolved precision, and moves it to --devices. */
bool place_model(trga_model *model, const settings *flags);

/* Of a device's name, or of a list that begins with one. */
bool is_gpu(const char *device);

/* Such as "8 cores" or "132 multiprocessors". */
const char *describe_cores(const trga_device_info *info);

/* --devices, or the list that `auto` came to. */
const char *chosen_devices(const trga_model *model, const settings *flags);

/* Says which GPUs were taken, if --devices did not name any. */
void mention_gpus(const trga_model *model, const settings *flags);

/* Such as "cpu:0, cpu:1 (AMD EPYC, avx2)". */
const char *describe_devices(const trga_model *model, const settings *flags);

trga_memory_plan memory_plan(const trga_model *model);

/* Such as "weights 1.2 MiB, gradients ..." and "batch 64 in 2 micro-batches". */
const char *describe_plan(const trga_memory_plan *plan);
const char *describe_batch(const trga_memory_plan *plan, const settings *flags);

/* Adds the plan's figures to a JSON object, and returns that. */
json_t *with_plan(json_t *line, const trga_memory_plan *plan);

bool is_builtin_model(const char *name);

/* Refuses a name that is neither built in, nor a path, nor on the Hugging Face Hub. */
bool check_model_name(const char *name);

/* If opening `name` may download it, stops holding notices back, so that its progress is seen. */
void expect_download(const char *name);

/* As the library's functions, with downloads expected. */
bool open_model(trga_model **model, const char *name, const trga_model_options *options);
bool open_weights(trga_weights **weights, const char *name);

int64_t count_elements(trga_shape shape);

/* Without the running statistics. */
int64_t count_parameters(const trga_model *model);

/* From an arbitrary start. Safe in a signal handler. */
double seconds_now(void);

#endif
