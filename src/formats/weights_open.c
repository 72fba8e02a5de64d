/* Finds the files of weights that a name stands for, and the reader for each. */
#include "formats/hub.h"
#include "formats/hub_config.h"
#include "formats/model_file.h"
#include "formats/onnx/onnx.h"
#include "formats/shards.h"
#include "formats/torch_file.h"

static trga_status list_any_format(trga_weights *weights, const weights_part *part) {
    return torch_file_recognize(part) ? torch_file_list(weights, part)
                                      : safetensors_list(weights, part);
}

static trga_status add_file(trga_weights *weights, const char *path) {
    return is_shard_index(path)
               ? shards_add(weights, path, list_any_format)
               : weights_add_file(weights, path, is_onnx_path(path) ? onnx_list : list_any_format);
}

static trga_status refuse_folder(const char *path) {
    file_path replaced = path_join(path, RUN_REPLACED_MODEL_FILE);
    if (path_exists(replaced.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: its run has not saved a model; that of the run before it is %s", path,
                    replaced.chars);
    }
    return FAIL(TRGA_ERROR_INVALID,
                "%s holds no " RUN_MODEL_FILE "; name a finished run's folder, a Hugging Face "
                "model's, or a file",
                path);
}

/* The tensors can be listed whatever is wrong with the config. */
static trga_status add_folder(trga_weights *weights, const char *folder) {
    file_path config = path_join(folder, HUB_CONFIG_FILE);
    if (!hub_find_weights(&weights->path, folder)) {
        return refuse_folder(folder);
    }
    TRY(add_file(weights, weights->path.chars));
    if (trga_weights_metadata(weights, MODEL_KEY_VERSION) == NULL && path_exists(config.chars)) {
        error_save(&weights->config_error, hub_config_apply(weights, config.chars));
    }
    return TRGA_OK;
}

static trga_status add_from_hub(trga_weights *weights, const char *name) {
    file_path folder;
    TRY(hub_fetch(&folder, name));
    TRY(add_folder(weights, folder.chars));
    weights->path = path_format("%s", name);
    return TRGA_OK;
}

trga_status trga_weights_open(trga_weights **weights, const char *path) {
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(path);
    TRY(weights_create(weights, path));
    trga_status status = is_hub_name(path)      ? add_from_hub(*weights, path)
                         : path_is_folder(path) ? add_folder(*weights, path)
                                                : add_file(*weights, path);
    if (status != TRGA_OK) {
        trga_weights_free(*weights);
        *weights = NULL;
    }
    return status;
}
