/* Tokenizers with vocabularies small enough to work by hand. tests/parity has the real ones. */
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/text.h"
#include "data/tokenizers/tokenizer.h"
#include "formats/tokenizer_documents.h"
#include "formats/tokenizer_files.h"
#include "support/random.h"
#include "support/scratch.h"

/* Ids 0 to 4 are special; un 5, ##aff 6, ##able 7, cafe 8, ! 9, U+4E2D 10, a 11, ##a 12, Un 13. */
static const char words[] =
    "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nun\n##aff\n##able\ncafe\n!\n\u4e2d\na\n##a\nUn\n";

static trga_tokenizer *opened(const char *source) {
    trga_tokenizer *tokenizer = NULL;
    assert_ok(trga_tokenizer_open(&tokenizer, source));
    return tokenizer;
}

static void assert_refused(const char *source, trga_status status, const char *message) {
    trga_tokenizer *tokenizer = NULL;
    assert_fails(trga_tokenizer_open(&tokenizer, source), status, message);
    assert_null(tokenizer);
}

static void write_json(const char *path, const json_t *json) {
    char *text = NULL;
    assert_ok(json_print(&text, json, 0));
    scratch_write_text(path, text);
    memory_free(text);
}

/* Each byte is its own id; then bc 257, ab 258, aa 259, aaaa 260, " a" 261, "'s" 262, "  " 263,
 * "'r" 264 and "'re" 265. */
static void write_byte_pairs(void) {
    static const char *const joined[] = {"bc", "ab",           "aa", "aaaa", "\u0120a",
                                         "'s", "\u0120\u0120", "'r", "'re"};
    json_t *document = NULL;
    assert_ok(document_of_bytes(&document, false));
    json_t *vocabulary = json_object_get(json_object_get(document, "model"), "vocab");
    for (int i = 0; i < COUNT_OF(joined); i++) {
        assert_ok(json_put(vocabulary, joined[i], json_integer(257 + i)));
    }
    write_json("gpt/vocab.json", vocabulary);
    scratch_write_text(
        "gpt/merges.txt",
        "#version: 0.2\nb c\na b\na a\naa aa\n\u0120 a\n' s\n\u0120 \u0120\n' r\n'r e\n");
    json_decref(document);
}

static short_text listed(const int64_t *values, int64_t count) {
    short_text text = {""};
    for (int64_t i = 0; i < count; i++) {
        text_append(text.chars, sizeof text.chars, "%s%d", i > 0 ? " " : "", (int)values[i]);
    }
    return text;
}

static void assert_ids(const char *source, const char *text, const char *ids) {
    trga_tokenizer *tokenizer = opened(source);
    const trga_tokens *tokens = NULL;
    assert_ok(trga_tokenizer_encode(&tokens, tokenizer, text, strlen(text), NULL));
    assert_string_equal(listed(tokens->ids, tokens->count).chars, ids);
    trga_tokenizer_free(tokenizer);
}

TEST(wordpiece_takes_the_longest_pieces_or_calls_the_word_unknown) {
    scratch_write_text("bert/vocab.txt", words);
    assert_ids("bert", "", "2 3");
    assert_ids("bert", "UNaffable CAF\u00c9!a\u4e2da", "2 5 6 7 8 9 11 10 11 3");
    assert_ids("bert/vocab.txt", "unaffx u\u200bn a[MASK]a", "2 1 5 11 4 11 3");
    scratch_write_text("bert/tokenizer_config.json", "{\"do_lower_case\": false}");
    assert_ids("bert", "Un caf\u00e9", "2 13 1 3");
    scratch_write_text("windows.txt", "\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n[SEP] \r\nun\r\n\r\n");
    assert_ids("windows.txt", "un a", "1 3 0 2");
}

TEST(merges_go_by_rank_and_stay_within_words) {
    write_byte_pairs();
    assert_ids("gpt", "abc", "97 257");
    assert_ids("gpt", "aaaaaaa", "260 259 97");
    assert_ids("gpt", "a's   a<|endoftext|>", "97 262 263 261 256");
    scratch_write_text("gpt/tokenizer_config.json", "{\"add_prefix_space\": true}");
    assert_ids("gpt/merges.txt", "a<|endoftext|> a", "261 256 261");
}

TEST(a_word_of_a_million_letters_is_merged) {
    static char word[1 << 20];
    write_byte_pairs();
    trga_tokenizer *tokenizer = opened("gpt");
    const trga_tokens *tokens = NULL;
    assert_ok(trga_tokenizer_encode(&tokens, tokenizer, memset(word, 'a', sizeof word), sizeof word,
                                    NULL));
    assert_int_equal(tokens->count, sizeof word / 4);
    trga_tokenizer_free(tokenizer);
}

TEST(a_pair_is_framed_and_its_longer_text_is_cut) {
    trga_tokenizer *tokenizer = opened("bytes-bert");
    const trga_tokens *tokens = NULL;
    trga_encode_options options = {sizeof options, "x\0", 2, .most_tokens = 8};
    assert_ok(trga_tokenizer_encode(&tokens, tokenizer, "abcdef", 6, &options));
    assert_string_equal(listed(tokens->ids, tokens->count).chars, "257 97 98 99 258 120 0 258");
    assert_string_equal(listed(tokens->type_ids, tokens->count).chars, "0 0 0 0 0 1 1 1");
    assert_int_equal(tokens->dropped, 3);
    options.most_tokens = 2;
    assert_fails(trga_tokenizer_encode(&tokens, tokenizer, "a", 1, &options), TRGA_ERROR_INVALID,
                 "no room for the 3 special tokens");
    assert_fails(trga_tokenizer_encode(&tokens, tokenizer, "caf\xE9 au lait", 12, NULL),
                 TRGA_ERROR_INVALID, "0xE9 at offset 3");
    assert_int_equal(tokenizer_role_id(tokenizer, TOKEN_PADDING), 256);
    assert_int_equal(tokenizer_role_id(tokenizer, TOKEN_MASK), 259);
    assert_int_equal(tokenizer_role_id(tokenizer, TOKEN_END_OF_TEXT), NO_TOKEN);
    assert_true(tokenizer_is_special(tokenizer, 260) && !tokenizer_is_special(tokenizer, 255));
    trga_tokenizer_free(tokenizer);
}

TEST(decoding_marks_broken_characters_and_refuses_unknown_ids) {
    static const int64_t ids[] = {0xC3, 0xA9, 0xE4, 0xB8, ' ', 0xFF, 256, 257};
    trga_tokenizer *tokenizer = opened("bytes");
    const char *text = NULL;
    size_t length = 0;
    assert_ok(trga_tokenizer_decode(&text, &length, tokenizer, ids, 7));
    assert_string_equal(text, "\u00e9\ufffd \ufffd<|endoftext|>");
    assert_int_equal(length, strlen(text));
    assert_fails(trga_tokenizer_decode(&text, &length, tokenizer, ids, 8), TRGA_ERROR_INVALID,
                 "no token has the id 257");
    trga_tokenizer_free(tokenizer);
}

static void assert_cuts_keep_the_ids(const char *source) {
    static const char *const pieces[] = {
        " ",      " ",      "\n",     "a",      "aa",     "b",      "c",
        "'",      "s",      "r",      "e",      "!",      "1",      "un",
        "\u4e2d", "\u3002", "\u0301", "\u200b", "\u00a0", "[MASK]", "<|endoftext|>",
        "<l>",    "<r>",    "A!"};
    trga_tokenizer *tokenizer = opened(source);
    tokenizer_scratch *scratch = NULL;
    token_list whole = {0};
    token_list parts = {0};
    rng r = {.seed = 1};
    int cuts = 0;
    assert_ok(tokenizer_scratch_create(&scratch, tokenizer));
    for (int trial = 0; trial < 3000; trial++) {
        char text[400] = "a";
        for (int i = 0; i < 20; i++) {
            text_append(text, sizeof text, "%s", pieces[rng_int(&r, 0, COUNT_OF(pieces) - 1)]);
        }
        size_t length = strlen(text);
        size_t cut = tokenizer_last_cut(tokenizer, text, (size_t)rng_int(&r, 0, (int64_t)length));
        whole.count = parts.count = 0;
        assert_ok(tokenizer_append(&whole, tokenizer, scratch, text, length));
        assert_ok(tokenizer_append(&parts, tokenizer, scratch, text, cut));
        assert_ok(tokenizer_append(&parts, tokenizer, scratch, text + cut, length - cut));
        assert_int_equal(parts.count, whole.count);
        assert_memory_equal(parts.ids, whole.ids, whole.count * sizeof *whole.ids);
        cuts += cut > 0;
    }
    assert_true(cuts > 1000);
    token_list_release(&whole);
    token_list_release(&parts);
    tokenizer_scratch_free(scratch);
    trga_tokenizer_free(tokenizer);
}

TEST(no_cut_changes_a_texts_ids) {
    static const char specials[] =
        "{\"additional_special_tokens\": [{\"content\": \"<l>\", \"lstrip\": true}, {\"content\": "
        "\"<r>\", \"rstrip\": true}, {\"content\": \"a! \", \"normalized\": true}]}";
    scratch_write_text("bert/vocab.txt", words);
    write_byte_pairs();
    assert_cuts_keep_the_ids("bytes");
    assert_cuts_keep_the_ids("bert");
    assert_cuts_keep_the_ids("gpt");
    scratch_write_text("bert/special_tokens_map.json", specials);
    scratch_write_text("gpt/special_tokens_map.json", specials);
    assert_cuts_keep_the_ids("bert");
    assert_cuts_keep_the_ids("gpt");
    scratch_write_text("gpt/tokenizer_config.json", "{\"add_prefix_space\": true}");
    assert_cuts_keep_the_ids("gpt");
}

TEST(added_tokens_and_roles_survive_saving) {
    write_byte_pairs();
    scratch_write_text("gpt/added_tokens.json", "{\"<a>\": 267, \"<blank>\": 266}");
    scratch_write_text("gpt/special_tokens_map.json", "{\"pad_token\": \"<blank>\"}");
    trga_tokenizer *first = opened("gpt");
    assert_ok(folder_make("saved"));
    assert_ok(tokenizer_files_write("saved", tokenizer_document(first), 64));
    assert_null(strstr(scratch_read("saved/tokenizer.json", NULL), "roles"));
    assert_ids("saved", "<a><blank>", "267 266");
    trga_tokenizer *second = opened("saved");
    assert_int_equal(tokenizer_role_id(second, TOKEN_PADDING), 266);
    assert_int_equal(tokenizer_role_id(second, TOKEN_END_OF_TEXT), 256);
    assert_true(tokenizer_is_special(second, 266) && !tokenizer_is_special(second, 267));
    assert_int_equal(tokenizer_hash(first), tokenizer_hash(second));
    trga_tokenizer_free(first);
    trga_tokenizer_free(second);
}

TEST(what_is_not_implemented_is_refused_by_name) {
    static const char *const cases[][4] = {
        {"model", "type", "\"Unigram\"", "its model is Unigram"},
        {"model", "dropout", "0.1", "\"dropout\""},
        {"model", "end_of_word_suffix", "\"</w>\"", "\"end_of_word_suffix\""},
        {"model", "novelty", "1", "\"novelty\""},
        {"pre_tokenizer", "type", "\"Metaspace\"", "its pre_tokenizer is Metaspace"},
        {"post_processor", "type", "\"Sequence\"", "its post_processor is Sequence"},
        {"decoder", "type", "\"CTC\"", "its decoder is CTC"},
        {NULL, "normalizer", "{\"type\": \"NFKC\"}", "its normalizer is NFKC"},
        {NULL, "added_tokens", "[{\"single_word\": true}]", "\"single_word\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *document = NULL;
        assert_ok(document_of_bytes(&document, true));
        assert_ok(json_put(cases[i][0] != NULL ? json_object_get(document, cases[i][0]) : document,
                           cases[i][1], json_loads(cases[i][2], JSON_DECODE_ANY, NULL)));
        write_json("tokenizer.json", document);
        json_decref(document);
        assert_refused("tokenizer.json", TRGA_ERROR_UNSUPPORTED, cases[i][3]);
    }
}

TEST(missing_and_mismatched_files_are_named) {
    assert_refused("byte", TRGA_ERROR_IO, "byte: there is no such tokenizer");
    assert_refused(".", TRGA_ERROR_INVALID, "holds no tokenizer");
    scratch_write_text("notes.txt", "Dear Sir\n");
    assert_refused("notes.txt", TRGA_ERROR_INVALID, "lacks [CLS] or [SEP]");
    write_byte_pairs();
    scratch_write_text("gpt/merges.txt", "a b\nx y\n");
    assert_refused("gpt", TRGA_ERROR_INVALID, "merge 2 is not two tokens that make a third");
    scratch_write_text("gpt/config.json", "{\"model_type\": \"clip\"}");
    assert_refused("gpt", TRGA_ERROR_UNSUPPORTED, "it is for clip");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(wordpiece_takes_the_longest_pieces_or_calls_the_word_unknown),
        SCRATCH_TEST(merges_go_by_rank_and_stay_within_words),
        SCRATCH_TEST(a_word_of_a_million_letters_is_merged),
        SCRATCH_TEST(a_pair_is_framed_and_its_longer_text_is_cut),
        SCRATCH_TEST(decoding_marks_broken_characters_and_refuses_unknown_ids),
        SCRATCH_TEST(no_cut_changes_a_texts_ids),
        SCRATCH_TEST(added_tokens_and_roles_survive_saving),
        SCRATCH_TEST(what_is_not_implemented_is_refused_by_name),
        SCRATCH_TEST(missing_and_mismatched_files_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
