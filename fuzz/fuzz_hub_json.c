/* The JSON files of a Hugging Face folder: an index of shards, which must name no file outside the
 * folder, and a config. */
#include <string.h>

#include "formats/hub_config.h"
#include "formats/shards.h"
#include "input_file.h"

static void read_as_index(const char *path) {
    shard_index index;
    if (shard_index_read(&index, path) == TRGA_OK) {
        const char *name = NULL;
        json_t *count = NULL;
        json_object_foreach(index.files, name, count) {
            if (strchr(name, '/') != NULL || strcmp(name, "..") == 0) {
                abort();
            }
        }
    }
    shard_index_release(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = input_file(data, size, ".json");
    trga_weights *weights = NULL;
    read_as_index(path.chars);
    if (weights_create(&weights, path.chars) == TRGA_OK) {
        (void)hub_config_apply(weights, path.chars);
    }
    trga_weights_free(weights);
    (void)unlink(path.chars);
    return 0;
}
