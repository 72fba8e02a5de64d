/* The config.json of a Hugging Face folder, which says what model its weights are for. */
#ifndef TRIGA_FORMATS_HUB_CONFIG_H
#define TRIGA_FORMATS_HUB_CONFIG_H

#include "formats/weights.h"

enum { HUB_CONFIG_MAX_BYTES = 16 << 20 };

/* Gives the weights the metadata that triga would have saved with them: all of it for timm's
 * models, BERT and GPT-2, and for others of transformers the architecture's name. */
trga_status hub_config_apply(trga_weights *weights, const char *path);

/* How many labels a config of transformers gives its classifier, or 0 if it does not say. */
int64_t hub_config_label_count(const json_t *config);

#endif
