/* A saved model: a safetensors file with the metadata that docs/formats.md specifies. Files outlive
 * releases, so a key's meaning never changes; a new meaning takes a new key or a new version. */
#ifndef TRIGA_FORMATS_MODEL_FILE_H
#define TRIGA_FORMATS_MODEL_FILE_H

#include "formats/run_files.h"
#include "formats/safetensors.h"

enum { MODEL_FORMAT_VERSION = 1 };

#define MODEL_KEY_VERSION "triga.format_version"
#define MODEL_KEY_ARCHITECTURE "triga.architecture"
#define MODEL_KEY_CONFIG "triga.config"
#define MODEL_KEY_CLASS_NAMES "triga.class_names"
#define MODEL_KEY_PREPROCESSING "triga.preprocessing"

/* A task as MODEL_KEY_CONFIG spells it, and back. An unknown name gives TRGA_TASK_INFER. */
const char *model_task_name(trga_task task);
trga_task model_task_from_name(const char *name);

/* Adds what is saved with the model's weights to a JSON object. */
trga_status model_file_metadata(json_t *metadata, const trga_model *model);

/* trga_model_save, with the floats stored as `dtype`. */
trga_status model_file_save(trga_model *model, const char *path, trga_dtype dtype);

/* trga_weights_open, but for files that this release can interpret. */
trga_status model_file_open(trga_weights **file, const char *path);

/* For a new model: checks the file and takes its metadata, and then the file itself, whose tensors
 * are read when the model first needs weights. After a failure the model is to be freed. */
trga_status model_file_promise(trga_model *model, trga_weights **file, bool any_head);

/* trga_model_load from an open file: every parameter or none, but the model keeps its head if the
 * file's is of another size or for another task. */
trga_status model_file_transfer(trga_model *model, const trga_weights *file);

#endif
