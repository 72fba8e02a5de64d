/* A tokenizer.json or vocab.txt, then a NUL, then a text, whose ids no cut may change. */
#include <string.h>

#include "data/tokenizers/tokenizer.h"
#include "input_file.h"

static void check_cut(const trga_tokenizer *tokenizer, const char *text, size_t length) {
    tokenizer_scratch *scratch = NULL;
    token_list whole = {0};
    token_list parts = {0};
    size_t cut = tokenizer_last_cut(tokenizer, text, length - length / 4);
    if (tokenizer_scratch_create(&scratch, tokenizer) == TRGA_OK &&
        tokenizer_append(&whole, tokenizer, scratch, text, length) == TRGA_OK &&
        (tokenizer_append(&parts, tokenizer, scratch, text, cut) != TRGA_OK ||
         tokenizer_append(&parts, tokenizer, scratch, text + cut, length - cut) != TRGA_OK ||
         parts.count != whole.count ||
         (whole.count > 0 && memcmp(parts.ids, whole.ids, whole.count * sizeof *whole.ids) != 0))) {
        abort();
    }
    token_list_release(&whole);
    token_list_release(&parts);
    tokenizer_scratch_free(scratch);
}

static void use(const char *source, const char *text, size_t length) {
    trga_tokenizer *tokenizer = NULL;
    if (trga_tokenizer_open(&tokenizer, source) != TRGA_OK) {
        return;
    }
    const trga_tokens *tokens = NULL;
    const char *decoded = NULL;
    trga_encode_options options = {sizeof options, text, length / 2, .most_tokens = 20};
    if (trga_tokenizer_encode(&tokens, tokenizer, text, length, &options) == TRGA_OK) {
        (void)trga_tokenizer_decode(&decoded, NULL, tokenizer, tokens->ids, tokens->count);
    }
    check_cut(tokenizer, text, length);
    trga_tokenizer_free(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t file_size = strnlen((const char *)data, size);
    size_t text_start = file_size + (file_size < size);
    file_path path = input_file(data, file_size, size > 0 && data[0] == '{' ? ".json" : ".txt");
    use(path.chars, (const char *)data + text_start, size - text_start);
    (void)unlink(path.chars);
    return 0;
}
