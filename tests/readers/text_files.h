/* Tokenizers, and the samples of text that the tests open with them. */
#ifndef TRIGA_TESTS_READERS_TEXT_FILES_H
#define TRIGA_TESTS_READERS_TEXT_FILES_H

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "data/readers/text_sample.h"
#include "readers/samples.h"

enum { LONGEST_TEST_SAMPLE = 256 };

static trga_tokenizer *bytes, *bert;

static inline int text_enter(void **state) {
    file_path here;
    return scratch_enter(state) || getcwd(here.chars, sizeof here.chars) == NULL ||
           setenv("XDG_CACHE_HOME", path_join(here.chars, ".cache").chars, 1) ||
           trga_tokenizer_open(&bytes, "bytes") || trga_tokenizer_open(&bert, "bytes-bert");
}

static inline int text_leave(void **state) {
    trga_tokenizer_free(bytes);
    trga_tokenizer_free(bert);
    return scratch_leave(state);
}

#define TEXT_TEST(name) cmocka_unit_test_setup_teardown(name, text_enter, text_leave)

typedef struct sample {
    int64_t ids[LONGEST_TEST_SAMPLE], types[LONGEST_TEST_SAMPLE], mask[LONGEST_TEST_SAMPLE],
        labels[LONGEST_TEST_SAMPLE];
    int64_t length;
} sample;

static inline sample sample_of(const trga_dataset *data, int64_t index, sample_context context) {
    sample s = {.length = dataset_length(data, index, -1)};
    const trga_dataset *source = dataset_locate(data, &index);
    assert_ok(
        source->read(source, (void *const[]){s.ids, s.types, s.mask, s.labels}, index, &context));
    return s;
}

/* A sample's ids are those that the public encoder gives for these texts, and then padding. */
static inline void assert_sample(const trga_dataset *data, int64_t index, trga_tokenizer *tokenizer,
                                 const char *text, const char *pair) {
    int64_t seq_len = data->fields[INPUT_IDS].shape.dims[0];
    const trga_tokens *expected = NULL;
    assert_ok(trga_tokenizer_encode(&expected, tokenizer, text, strlen(text),
                                    TRGA_OPTIONS(trga_encode_options, .pair = pair,
                                                 .pair_length = pair != NULL ? strlen(pair) : 0,
                                                 .most_tokens = seq_len)));
    sample s = sample_of(data, index, (sample_context){0});
    assert_int_equal(s.length, expected->count);
    for (int64_t i = 0; i < seq_len; i++) {
        assert_int_equal(s.mask[i], i < s.length);
        assert_int_equal(s.ids[i], i < s.length ? expected->ids[i]
                                                : tokenizer_role_id(tokenizer, TOKEN_PADDING));
        assert_int_equal(s.types[i], i < s.length ? expected->type_ids[i] : 0);
    }
}

#endif
