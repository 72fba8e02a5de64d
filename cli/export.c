/* `triga export`: resolves the flags, guards what --out holds and runs trga_model_export. */
#include <dirent.h>
#include <string.h>
#include <strings.h>

#include "export_step.h"
#include "files.h"
#include "setup.h"

enum { CHOICE_FP32, CHOICE_FP16, CHOICE_BF16 };

/* ---- Flags ---------------------------------------------------------------------------------- */

static bool is_stablehlo(const settings *flags) {
    return flags->format.integer == TRGA_EXPORT_STABLEHLO;
}

static bool choose_format(settings *flags) {
    const char *dot = strrchr(flags->out.text, '.');
    const char *named = dot != NULL ? dot + 1 : "";
    if (strcasecmp(named, "onnx") != 0 && strcasecmp(named, "safetensors") != 0) {
        return given(&flags->format) ||
               REFUSE("--format is missing, and the name %s does not tell it; give onnx, "
                      "safetensors or stablehlo",
                      flags->out.text);
    }
    setting_default(&flags->format, named);
    return strcasecmp(flags->format.text, named) == 0 ||
           REFUSE("--format %s and the name %s contradict each other; change one of them",
                  flags->format.text, flags->out.text);
}

static bool refuse_idle_flags(settings *flags) {
    for (int i = 0; !is_stablehlo(flags) && i < step_flags.count; i++) {
        if (!setting_unused(setting_of(flags, &step_flags.flags[i]), &flags->format,
                            text_of("does nothing for %s; drop it, or use --format stablehlo",
                                    flags->format.text))) {
            return false;
        }
    }
    if (flags->format.integer == TRGA_EXPORT_ONNX && flags->dtype.integer != CHOICE_FP32) {
        return REFUSE("--precision %s is not for onnx, whose floats are FP32; drop it",
                      flags->dtype.text);
    }
    if (is_stablehlo(flags) && flags->dtype.integer == CHOICE_FP16) {
        return REFUSE("--precision fp16 is not for stablehlo; use bf16");
    }
    return is_builtin_model(flags->operand) || !given(&flags->model_config) ||
           REFUSE("--model-config does nothing for a saved model; use a built-in one, or drop it");
}

static bool resolve_flags(settings *flags) {
    if (!given(&flags->out)) {
        return REFUSE("--out is missing; for example: %s", export_command.example);
    }
    return check_model_name(flags->operand) && choose_format(flags) && refuse_idle_flags(flags);
}

/* ---- The place ------------------------------------------------------------------------------ */

static bool is_empty_folder(const char *path) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    const struct dirent *entry = NULL;
    do {
        entry = readdir(folder);
    } while (entry != NULL &&
             (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    (void)closedir(folder);
    return entry == NULL;
}

static bool is_read_from(const char *source, const char *out) {
    return source != NULL && path_exists(source) &&
           (paths_match(source, out) || paths_match(text_of("%s/model.safetensors", source), out) ||
            paths_match(source, text_of("%s/model.safetensors", out)));
}

static bool may_replace(const settings *flags, const char *path) {
    return flags->overwrite.integer || !path_exists(path) || is_empty_folder(path) ||
           REFUSE("%s already exists; choose another --out, or replace it with --overwrite", path);
}

static bool check_place(const settings *flags) {
    const char *out = flags->out.text;
    if (is_stablehlo(flags) && path_exists(out) && !path_is_folder(out)) {
        return REFUSE("--out %s is a file; name a folder", out);
    }
    if (!is_stablehlo(flags) && (path_is_folder(out) || out[strlen(out) - 1] == '/')) {
        return REFUSE("--out %s is a folder; name a file, such as model.%s", out,
                      flags->format.text);
    }
    if ((!is_builtin_model(flags->operand) && is_read_from(flags->operand, out)) ||
        is_read_from(flags->weights.text, out)) {
        return REFUSE("%s holds the model that is exported; choose another --out", out);
    }
    if (path_exists(text_of("%s/metrics.jsonl", out))) {
        return REFUSE("%s holds a run, which would be lost; choose another folder", out);
    }
    return may_replace(flags, out) && (flags->format.integer != TRGA_EXPORT_ONNX ||
                                       may_replace(flags, text_of("%s.data", out)));
}

/* ---- The run -------------------------------------------------------------------------------- */

/* The model is opened as `train` would, in FP32: --precision is only for what is written. */
static bool prepare(trga_export_options *options, subject *opened, const settings *own) {
    static const trga_dtype dtypes[] = {TRGA_F32, TRGA_F16, TRGA_BF16};
    options->format = (trga_export_format)own->format.integer;
    options->dtype = dtypes[own->dtype.integer];
    settings flags;
    flags_derive(&flags, &train_command, own);
    flags.runs_on_ids = true;
    setting_default(&flags.model, own->operand);
    setting_default(&flags.devices, "cpu");
    return (!is_stablehlo(own) || step_check_flags(&flags)) &&
           subject_open_alone(opened, &flags, own->operand) &&
           (!is_stablehlo(own) || step_resolve(options, &flags, opened));
}

static int write_model(trga_model *model, const char *out, const trga_export_options *options) {
    size_t existing_length = 0;
    if (!out_file_begin(&existing_length, out)) {
        return EXIT_USAGE;
    }
    return out_file_end(trga_model_export(model, out, options), out, existing_length);
}

static void report(const settings *flags) {
    output_release();
    if (flags->json.integer) {
        print_json(
            json_pack("{so ss}", "path", json_text(flags->out.text), "format", flags->format.text));
    } else {
        print_result("Wrote %s", flags->out.text);
    }
}

static int export(settings *flags) {
    subject opened = {0};
    trga_export_options options = TRGA_INIT(trga_export_options);
    bool ready = resolve_flags(flags) && check_place(flags) && prepare(&options, &opened, flags);
    int status = ready ? write_model(opened.model, flags->out.text, &options) : EXIT_USAGE;
    if (status == EXIT_DONE) {
        report(flags);
    }
    subject_free(&opened);
    return status;
}

/* The choices of --format are in the order of the library's. */
static const flag output_table[] = {
    FLAG("out", out, TEXT, "PATH", "the file to write; for stablehlo, a folder"),
    FLAG("format", format, CHOICE, "onnx|safetensors|stablehlo", "by default what --out ends with"),
    FLAG("precision", dtype, CHOICE, "fp32|fp16|bf16",
         "of the weights in safetensors, or of the products in stablehlo, which has no fp16; "
         "default fp32"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace what is at --out"),
    JSON_FLAG,
    CONFIG_FLAG,
};

static const flag model_table[] = {
    WEIGHTS_FLAG,
    MODEL_CONFIG_FLAG,
    TOKENIZER_FLAG,
    FLAG("image-size", image_size, COUNT, "N",
         "the side of the images, for a built-in name with weights that do not record it"),
};

static const flag_group output_flags = FLAG_GROUP("Output", output_table);
static const flag_group model_flags = FLAG_GROUP("Model", model_table);

const command export_command = {
    .name = "export",
    .operand = "MODEL",
    .usage = "MODEL --out PATH [FLAGS]",
    .summary = "Write a model as ONNX, safetensors or StableHLO, for other tools",
    .details = "MODEL is a run, an INT8 model, a .safetensors or .onnx file, a Hugging Face "
               "folder, hf:OWNER/NAME, or a built-in name with --weights. StableHLO has fixed "
               "shapes and a training step, which default to the run's own.",
    .example = "triga export runs/lenet-1 --format onnx --out lenet.onnx",
    .groups = (const flag_group *const[]){&output_flags, &model_flags, &step_flags, NULL},
    .run = export,
};
