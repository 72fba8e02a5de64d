/* Models on the Hugging Face Hub, kept in the cache that huggingface_hub keeps:
 *
 *     models--OWNER--NAME/refs/REVISION          the commit that a branch or tag was last seen at
 *     models--OWNER--NAME/blobs/HASH             contents, and HASH.incomplete on their way
 *     models--OWNER--NAME/snapshots/COMMIT/FILE  a link to a blob
 *     .locks/models--OWNER--NAME/HASH.lock       held by whoever is fetching that blob */
#ifndef TRIGA_FORMATS_HUB_H
#define TRIGA_FORMATS_HUB_H

#include "base/file.h"

#define HUB_CONFIG_FILE "config.json"

/* Whether it begins with "hf:". */
bool is_hub_name(const char *name);

/* The file of weights, or the index of their shards, in a model's folder; false if it has none. */
bool hub_find_weights(file_path *path, const char *folder);

/* Gives the folder that has the config, weights and tokenizer of hf:OWNER/NAME or
 * hf:OWNER/NAME@REVISION. It is brought up to date if the Hub answers, and is otherwise the one
 * that was fetched before. */
trga_status hub_fetch(file_path *folder, const char *name);

/* The same without the weights. */
trga_status hub_fetch_tokenizer(file_path *folder, const char *name);

/* Fetches just the config of a model whose weights have yet to be downloaded. The path is empty for
 * any other model, and if there is no config. */
trga_status hub_preview(file_path *config, const char *name);

#endif
