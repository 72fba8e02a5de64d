/* Reads a file as labelled text, in JSON Lines and with tabs, and then each of its samples. */
#include "data/readers/text_sample.h"
#include "input_file.h"

enum { SEQ_LEN = 16 };

static void read_samples(const char *path, trga_tokenizer *tokenizer, bool skip_bad) {
    trga_dataset *data = NULL;
    (void)trga_dataset_open(&data, NULL, path,
                            TRGA_OPTIONS(trga_dataset_options, .tokenizer = tokenizer,
                                         .seq_len = SEQ_LEN, .skip_bad = skip_bad));
    for (int64_t i = 0; i < trga_dataset_size(data); i++) {
        int64_t inputs[TEXT_INPUTS][SEQ_LEN];
        (void)data->read(data, (void *const[]){inputs[0], inputs[1], inputs[2], NULL}, i, NULL);
    }
    trga_dataset_free(data);
    (void)unlink(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static trga_tokenizer *tokenizer;
    if (tokenizer == NULL && trga_tokenizer_open(&tokenizer, "bytes-bert") != TRGA_OK) {
        abort();
    }
    read_samples(input_file(data, size, ".jsonl").chars, tokenizer, size % 2 == 0);
    read_samples(input_file(data, size, ".tsv").chars, tokenizer, size % 2 == 0);
    return 0;
}
