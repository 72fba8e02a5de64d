/* Turns --precision and its companions into a model's precision and a recipe's loss scale. */
#include "precision.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct mode {
    trga_precision precision;
    int least_level, most_level; /* of Apex's; the least is the default */
} mode;

/* In the order of the choices of --precision. */
static const mode modes[] = {
    {TRGA_PRECISION_FP32, 0, 0},
    {TRGA_PRECISION_TF32, 0, 0},
    {TRGA_PRECISION_BF16, TRGA_O1, TRGA_O3},
    {TRGA_PRECISION_FP16, TRGA_O1, TRGA_O3},
    {TRGA_PRECISION_FP16, TRGA_O3, TRGA_O3},
    {TRGA_PRECISION_FP32, 0, 0}, /* int8, of which that is the rest */
};

static const flag table[] = {
    FLAG("precision", precision, CHOICE, "fp32|tf32|bf16|fp16|fp16-true|int8",
         "the types to compute in; default fp32. tf32 is for GPUs, bf16 and fp16 are mixed, with "
         "FP32 weights, "
         "fp16-true is fp16 at O3, and int8 is for an INT8 model or bench --inference"),
    FLAG("opt-level", opt_level, CHOICE, "O0|O1|O2|O3",
         "Apex's levels: FP32; half products (the default); half weights over FP32 masters; half "
         "throughout. Alone it implies fp16"),
    FLAG("keep-fp32", keep_fp32, TEXTS, "GLOB",
         "leave the layers that match, such as 'fc*', in FP32; may be repeated"),
    FLAG("loss-scale", loss_scale, TEXT, "dynamic|N",
         "multiply the loss by this for the backward pass; by default dynamic for mixed fp16, and "
         "otherwise 1"),
    FLAG("recompute", recompute, SWITCH, "",
         "make activations again for the backward pass, to save memory; by default only if that is "
         "needed to fit"),
};

enum { TRAINING_ONLY = 2 }; /* rows at the table's end */

const flag_group precision_flags = {"Precision", table, COUNT_OF(table) - TRAINING_ONLY};
const flag_group training_precision_flags = FLAG_GROUP("Precision and memory", table);

static const mode *mode_of(const settings *flags) {
    return &modes[flags->precision.integer];
}

static int level_of(const settings *flags) {
    return given(&flags->opt_level) ? (int)flags->opt_level.integer : mode_of(flags)->least_level;
}

static bool settle_level(settings *flags) {
    setting *precision = &flags->precision;
    setting *level = &flags->opt_level;
    const mode *chosen = mode_of(flags);
    if (given(precision) && given(level) &&
        (level->integer < chosen->least_level || level->integer > chosen->most_level)) {
        if (precision->origin == level->origin) {
            return REFUSE(
                "--precision %s and --opt-level %s contradict each other; give one of them",
                precision->text, level->text);
        }
        setting_clear(precision->origin < level->origin ? precision : level);
    }
    setting_default(precision, level->integer > 0 ? "fp16" : "fp32");
    return true;
}

static bool read_loss_scale(setting *scale) {
    if (!given(scale)) {
        return true;
    }
    if (strcasecmp(scale->text, "dynamic") == 0) {
        scale->number = TRGA_DYNAMIC_LOSS_SCALE;
        return true;
    }
    char *end = NULL;
    scale->number = strtod(scale->text, &end);
    return (*end == '\0' && scale->number >= 1 && scale->number <= FLT_MAX) ||
           REFUSE("--loss-scale must be dynamic or a number, 1 or more, not '%s'", scale->text);
}

bool precision_resolve(settings *flags) {
    if (!settle_level(flags) || !read_loss_scale(&flags->loss_scale)) {
        return false;
    }
    const setting *cause =
        flags->opt_level.origin > flags->precision.origin ? &flags->opt_level : &flags->precision;
    return mode_of(flags)->precision != TRGA_PRECISION_FP32 ||
           setting_unused(&flags->keep_fp32, cause,
                          "does nothing in fp32; add --precision bf16 or fp16, or drop it");
}

bool precision_inherit(settings *flags, const char *run) {
    setting *const types[] = {&flags->precision, &flags->opt_level, &flags->keep_fp32,
                              &flags->loss_scale};
    setting *const memory[] = {&flags->recompute, &flags->memory_limit};
    bool changed = given(&flags->precision) || given(&flags->opt_level);
    return (changed || flags_inherit(types, COUNT_OF(types), run)) &&
           flags_inherit(memory, COUNT_OF(memory), run);
}

bool names_int8(const char *quantization) {
    return quantization != NULL && strcmp(quantization, "aware") != 0;
}

bool model_is_aware(const trga_model *model) {
    const char *quantization = trga_model_metadata(model, QUANTIZATION_KEY);
    return quantization != NULL && !names_int8(quantization);
}

bool model_convolves(const trga_model *model) {
    const trga_layer_info *layer = NULL;
    for (int i = 0; (layer = trga_model_layer(model, i)) != NULL; i++) {
        if (strcmp(layer->kind, "conv2d") == 0) {
            return true;
        }
    }
    return false;
}

bool quantize_in_place(trga_model **model, const trga_quantize_options *options) {
    trga_model *twin = NULL;
    if (!succeeded(trga_model_quantize(&twin, *model, options))) {
        return false;
    }
    trga_model_free(*model);
    *model = twin;
    return true;
}

bool precision_is_int8(const settings *flags) {
    return flags->precision.integer == COUNT_OF(modes) - 1;
}

bool precision_needs_devices(const settings *flags) {
    return mode_of(flags)->precision == TRGA_PRECISION_TF32;
}

/* The layers that are kept come first, so that O3 never rounds their weights. */
bool precision_apply(trga_model *model, const settings *flags) {
    if (precision_is_int8(flags) && !given(&flags->weights) &&
        !names_int8(trga_model_metadata(model, QUANTIZATION_KEY))) {
        return REFUSE(NOT_INT8);
    }
    for (int64_t i = 0; i < flags->keep_fp32.integer; i++) {
        if (trga_model_set_layer_precision(model, flags->keep_fp32.texts[i], TRGA_PRECISION_FP32) !=
            TRGA_OK) {
            return REFUSE("--keep-fp32: %s", trga_error_message());
        }
    }
    trga_precision_options options = TRGA_INIT(trga_precision_options);
    options.level = (trga_level)level_of(flags);
    return succeeded(trga_model_set_precision(model, mode_of(flags)->precision, &options));
}

double precision_loss_scale(const settings *flags) {
    if (given(&flags->loss_scale)) {
        return flags->loss_scale.number;
    }
    bool mixed_fp16 = mode_of(flags)->precision == TRGA_PRECISION_FP16 && level_of(flags) < TRGA_O3;
    return mixed_fp16 ? TRGA_DYNAMIC_LOSS_SCALE : 1;
}

const char *precision_describe(const settings *flags) {
    const char *kept = "";
    for (int64_t i = 0; i < flags->keep_fp32.integer; i++) {
        kept = text_list(kept, flags->keep_fp32.texts[i]);
    }
    return text_of("%s%s%s", flags->precision.text,
                   level_of(flags) > 0 ? text_of(" (O%d)", level_of(flags)) : "",
                   kept[0] != '\0' ? text_of(" with %s in fp32", kept) : "");
}

const char *precision_describe_scale(const settings *flags) {
    double scale = precision_loss_scale(flags);
    if (scale == TRGA_DYNAMIC_LOSS_SCALE) {
        return ", dynamic loss scale";
    }
    return scale > 1 ? text_of(", loss scale %.9g", scale) : "";
}
