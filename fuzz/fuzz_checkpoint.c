/* A checkpoint's file, and, since no changed file gets past its checksum, a record by itself. */
#include <string.h>

#include "input_file.h"
#include "train/checkpoint/file.h"
#include "train/checkpoint/record.h"

static void read_record(const uint8_t *data, size_t size) {
    char *text = memory_allocate(size + 1, 1);
    json_t *settings = json_pack("{ss s{sI sn} s{s[f]}}", "seed", "5", "data", "samples",
                                 (json_int_t)22, "preprocessing", "model", "dropout", 0.25);
    run_state state = {.progress.total_steps = 14};
    if (text != NULL) {
        memcpy(text, data, size);
        (void)record_read(&state, text, settings);
    }
    json_decref(settings);
    memory_free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = input_file(data, size, ".safetensors");
    trga_weights *file = NULL;
    if (checkpoint_file_open(&file, path.chars) == TRGA_OK) {
        float bias[3];
        snapshot_tensor tensor = {.name = "model/fc2.bias",
                                  .type = {.dtype = TRGA_F32, .shape = {1, {3}}}};
        (void)checkpoint_file_read(bias, file, &tensor, 0);
    }
    trga_weights_free(file);
    (void)unlink(path.chars);
    read_record(data, size);
    return 0;
}
