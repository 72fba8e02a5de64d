#include <sys/stat.h>

#include "base/numbers.h"
#include "base/philox.h"
#include "readers/text_files.h"

#define CACHE ".cache/triga/tokens"

/* The targets of all the blocks, in order, are the tokens of `text` after its first. */
static void assert_corpus(const trga_dataset *data, trga_tokenizer *tokenizer, const char *text) {
    const trga_tokens *expected = NULL;
    assert_ok(trga_tokenizer_encode(&expected, tokenizer, text, strlen(text),
                                    TRGA_OPTIONS(trga_encode_options, .no_special_tokens = true)));
    int64_t at = 0;
    for (int64_t b = 0; b < data->size; b++) {
        sample s = sample_of(data, b, (sample_context){0});
        assert_true(s.length > 0 && at + s.length < expected->count);
        for (int64_t i = 0; i < data->fields[0].shape.dims[0]; i++) {
            assert_true(i < s.length
                            ? s.ids[i] == expected->ids[at + i] &&
                                  s.labels[i] == expected->ids[at + i + 1] && s.mask[i] == 1
                            : s.labels[i] == TRGA_IGNORE_LABEL && s.mask[i] == 0);
        }
        at += s.length;
    }
    assert_int_equal(at + 1, expected->count);
}

static void assert_read_as(const char *path, const trga_dataset_options *options,
                           const char *text) {
    trga_dataset *data = open_data(path, options);
    assert_corpus(data, options->tokenizer, text);
    assert_int_equal(data->class_count, 0);
    trga_dataset_free(data);
}

TEST(every_token_but_the_first_is_a_target_once) {
    const char text[] = "To be,\x0C or\n\nnot \xE2\x82\xAC.";
    scratch_write_text("t.txt", "\xEF\xBB\xBFTo be,\x0C or\r\n\r\nnot \xE2\x82\xAC.");
    for (int64_t seq_len = 1; seq_len < 24; seq_len++) {
        assert_read_as("t.txt", OPTIONS(.tokenizer = bytes, .seq_len = seq_len), text);
    }
    assert_int_equal(scratch_count(CACHE), 1);
}

/* Several rounds of shares, in lines far longer than a piece. */
TEST(a_long_text_is_tokenized_as_if_whole) {
    enum { SIZE = 5 << 19 };
    const char *const words[] = {"un", "able", " ", " ", ", ", "\xC3\xA9", "\xE4\xB8\xAD", "[SEP]"};
    char *text = test_calloc(SIZE + 16, 1);
    for (size_t at = 0, i = 0; at < SIZE; i++) {
        const char *word = i % 100000 == 99999 ? "\n" : words[philox_u64(1, i) % COUNT_OF(words)];
        at = (size_t)(stpcpy(text + at, word) - text);
    }
    scratch_write_text("t.txt", text);
    scratch_write_text("vocab.txt",
                       "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nun\nable\n##un\n##able\n,\ne\n##e\n");
    trga_tokenizer *pieces = NULL;
    assert_ok(trga_tokenizer_open(&pieces, "vocab.txt"));
    assert_read_as("t.txt", OPTIONS(.tokenizer = pieces, .seq_len = 256), text);
    assert_read_as("t.txt", OPTIONS(.tokenizer = bytes, .seq_len = 256), text);
    trga_tokenizer_free(pieces);
    test_free(text);
}

/* GPT-2's files, with one merge. Bytes that do not print are spelled from U+0100 on. */
static void write_byte_pairs(void) {
    char vocabulary[4096] = "{";
    for (int byte = 0, unprinted = 0; byte < 256; byte++) {
        bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        text_append(vocabulary, sizeof vocabulary, "\"\\u%04x\":%d,",
                    (unsigned)(prints ? byte : 256 + unprinted++), byte);
    }
    text_append(vocabulary, sizeof vocabulary, "\"ab\":256,\"<|endoftext|>\":257}");
    scratch_write_text("bpe/vocab.json", vocabulary);
    scratch_write_text("bpe/merges.txt", "#version: 0.2\na b\n");
}

TEST(files_and_rows_are_documents) {
    scratch_write_text("d/b/c.jsonl",
                       "{\"id\":1,\"text\":\"ba\"}\n{\"text\":\"\"}\n{\"text\":\"b\\n\"}\n");
    scratch_write_text("d/a.txt", "ab");
    scratch_write_text("d/c.md", "a");
    scratch_write_text("d/d.png", "?");
    scratch_write_text("d/.hidden.txt", "?");
    write_byte_pairs();
    trga_tokenizer *pairs = NULL;
    assert_ok(trga_tokenizer_open(&pairs, "bpe"));
    assert_read_as("d", OPTIONS(.tokenizer = pairs, .seq_len = 4),
                   "ab<|endoftext|>ba<|endoftext|>b\n<|endoftext|>a");
    trga_tokenizer_free(pairs);
    assert_read_as("d", OPTIONS(.tokenizer = bert, .seq_len = 4), "ab\nba\nb\na");
    assert_contains(scratch_log(), "left out (1): d.png");
}

TEST(a_split_holds_out_the_end) {
    scratch_write_text("t.txt", "abcdefghijklmnopqrst");
    trga_dataset *data = open_data("t.txt", OPTIONS(.tokenizer = bytes, .seq_len = 2));
    trga_dataset *parts[4];
    assert_ok(trga_dataset_split(&parts[0], &parts[1], data, 0.4, 7));
    assert_ok(trga_dataset_split(&parts[2], &parts[3], parts[1], 0.5, 7));
    trga_dataset_free(data);
    const char *const texts[] = {"abcdefghijklm", "mnopqrst", "mnopq", "qrst"};
    assert_true(trga_dataset_fingerprint(parts[2]) != trga_dataset_fingerprint(parts[3]));
    for (int i = 0; i < COUNT_OF(parts); i++) {
        assert_corpus(parts[i], bytes, texts[i]);
        assert_null(parts[i]->indices);
        trga_dataset_free(parts[i]);
    }
}

TEST(masks_are_15_percent_and_80_10_10) {
    enum { BLOCKS = 400, ROOM = 100, CHOSEN = 15 * BLOCKS };
    static char text[BLOCKS * ROOM + 1];
    memset(text, 'a', sizeof text - 1);
    scratch_write_text("t.txt", text);
    trga_dataset *data =
        open_data("t.txt", OPTIONS(.tokenizer = bert, .task = TRGA_TASK_MLM, .seq_len = ROOM + 2));
    assert_int_equal(data->size, BLOCKS);
    const trga_tokens *plain = NULL;
    assert_ok(trga_tokenizer_encode(&plain, bert, text, ROOM, NULL));
    int masked = 0;
    int kept = 0;
    int early = 0;
    for (int64_t b = 0; b < BLOCKS; b++) {
        sample s = sample_of(
            data, b, (sample_context){.training = true, .random_key = philox_u64(3, (uint64_t)b)});
        int chosen = 0;
        for (int i = 0; i < ROOM + 2; i++) {
            bool is_chosen = s.labels[i] != TRGA_IGNORE_LABEL;
            bool is_mask = s.ids[i] == tokenizer_role_id(bert, TOKEN_MASK);
            assert_int_equal(is_chosen ? s.labels[i] : s.ids[i], plain->ids[i]);
            assert_true(!is_chosen ||
                        (i > 0 && i <= ROOM && (is_mask || !tokenizer_is_special(bert, s.ids[i]))));
            chosen += is_chosen;
            early += is_chosen && i <= ROOM / 2;
            masked += is_mask;
            kept += is_chosen && s.ids[i] == s.labels[i];
        }
        assert_int_equal(chosen, 15);
    }
    /* Four standard deviations of each binomial count. */
    assert_close(masked, 0.8 * CHOSEN, 0.026);
    assert_close(kept, 0.1 * CHOSEN, 0.155);
    assert_close(early, 0.5 * CHOSEN, 0.052);
    for (int training = 0; training < 2; training++) {
        sample a =
            sample_of(data, 5, (sample_context){.epoch = 0, .training = training, .random_key = 1});
        sample b =
            sample_of(data, 5, (sample_context){.epoch = 1, .training = training, .random_key = 2});
        assert_int_equal(memcmp(&a, &b, sizeof a) != 0, training);
    }
    trga_dataset_free(data);
}

static trga_status note_path(const char *name, void *user) {
    *(file_path *)user = path_join(CACHE, name);
    return TRGA_OK;
}

static uint64_t fingerprint_of(const char *path, const char *text) {
    scratch_write_text(path, text);
    trga_dataset *data = open_data(path, OPTIONS(.tokenizer = bytes));
    assert_corpus(data, bytes, text);
    uint64_t fingerprint = dataset_fingerprint(data);
    trga_dataset_free(data);
    return fingerprint;
}

TEST(the_cache_follows_contents_and_survives_damage) {
    uint64_t first = fingerprint_of("t.txt", "some text");
    file_path cached;
    struct stat before;
    struct stat after;
    assert_ok(folder_list(CACHE, note_path, &cached));
    assert_int_equal(stat(cached.chars, &before), 0);
    assert_true(fingerprint_of("elsewhere/u.txt", "some text") == first);
    assert_true(stat(cached.chars, &after) == 0 && after.st_ino == before.st_ino);
    assert_true(fingerprint_of("t.txt", "same size") != first);

    size_t size = 0;
    char *contents = scratch_read(cached.chars, &size);
    for (size_t at = 0; at < size; at++) {
        contents[at] ^= 1;
        scratch_write(cached.chars, contents, size);
        assert_true(fingerprint_of("t.txt", "some text") == first);
        contents[at] ^= 1;
    }
    scratch_write(cached.chars, contents, 3);
    assert_true(fingerprint_of("t.txt", "some text") == first);
    assert_contains(scratch_log(), "is damaged, and will be replaced");
    assert_int_equal(scratch_count(CACHE), 2);
}

TEST(a_cache_that_cannot_be_written_is_done_without) {
    scratch_write_text(".cache", "not a folder");
    (void)fingerprint_of("t.txt", "some text");
    assert_contains(scratch_log(), "go in a temporary file");
}

TEST(what_cannot_be_read_is_refused) {
    scratch_write_text("t.txt", "caf\xC3\xA9\nbad \xC3\nend");
    assert_fails(try_data("t.txt", OPTIONS(.tokenizer = bytes)), TRGA_ERROR_INVALID,
                 "t.txt: line 2: it holds bytes that are not text");
    assert_int_equal(scratch_count(CACHE), 0);
    for (int i = 0; i < 2; i++) {
        assert_read_as("t.txt", OPTIONS(.tokenizer = bytes, .skip_bad = true), "caf\xC3\xA9\nend");
    }
    assert_contains(scratch_log(), "left out (1): line 2");
    assert_contains(scratch_log(), "bad lines are left out (1)");
    assert_fails(try_data("t.txt", OPTIONS(.tokenizer = bytes, .task = TRGA_TASK_MLM)),
                 TRGA_ERROR_INVALID, "no mask token");
    assert_fails(
        try_data("t.txt", OPTIONS(.tokenizer = bytes, .task = TRGA_TASK_LM, .target = "y")),
        TRGA_ERROR_INVALID, "--target has no use");
    assert_fails(try_data("t.txt", OPTIONS(.tokenizer = bytes, .task = TRGA_TASK_LM, .text = "y")),
                 TRGA_ERROR_INVALID, "--text has no use");
    scratch_write_text("t.txt", "");
    assert_fails(try_data("t.txt", OPTIONS(.tokenizer = bytes)), TRGA_ERROR_INVALID,
                 "has no tokens");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEXT_TEST(every_token_but_the_first_is_a_target_once),
        TEXT_TEST(a_long_text_is_tokenized_as_if_whole),
        TEXT_TEST(files_and_rows_are_documents),
        TEXT_TEST(a_split_holds_out_the_end),
        TEXT_TEST(masks_are_15_percent_and_80_10_10),
        TEXT_TEST(the_cache_follows_contents_and_survives_damage),
        TEXT_TEST(a_cache_that_cannot_be_written_is_done_without),
        TEXT_TEST(what_cannot_be_read_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
