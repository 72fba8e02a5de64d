/* What transformers needs beside a model's weights to load them. */
#ifndef TRIGA_MODELS_HUB_FILES_H
#define TRIGA_MODELS_HUB_FILES_H

#include "formats/json.h"
#include "triga/model.h"

/* Adds the model's keys to a config.json. A model that transformers lacks has none. */
trga_status hub_files_describe(json_t *config, const trga_model *model);

/* Writes the model's tokenizer, if it has one. */
trga_status hub_files_write_tokenizer(const char *folder, const trga_model *model);

#endif
