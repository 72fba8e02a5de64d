/* GPT-2's scheme: split into words by a pattern, then merge each word's bytes. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "data/tokenizers/merges.h"
#include "formats/byte_alphabet.h"

/* PCRE2's \s has U+180E, which is not white space. Some branch matches at every character. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
static const char word_pattern[] = "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^" SPACE
                                   "\\p{L}\\p{N}]+|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]+";

typedef struct byte_pairs {
    int32_t byte_ids[256];
    merge_table merges;
    bool adds_space;
    pcre2_code *pattern; /* NULL where the words would make no difference */
} byte_pairs;

enum { CACHE_SLOTS = 1 << 15 };

/* A word replaces whichever was in its slot. */
typedef struct cached_word {
    uint8_t length, count;
    char chars[30];
    int32_t ids[8];
} cached_word;

typedef struct pair_scratch {
    pcre2_match_data *match;
    text_buffer spaced;
    merge_scratch merging;
    cached_word cache[CACHE_SLOTS];
} pair_scratch;

static trga_status find_bytes(byte_pairs *b, const word_table *vocabulary) {
    for (int byte = 0; byte < 256; byte++) {
        char spelling[4];
        char *end = utf8_put(spelling, alphabet_character((uint8_t)byte));
        b->byte_ids[byte] = word_table_find(vocabulary, (span){spelling, (size_t)(end - spelling)});
        bool is_in_utf8 = byte != 0xC0 && byte != 0xC1 && byte < 0xF5;
        if (b->byte_ids[byte] == NO_TOKEN && is_in_utf8) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "its vocabulary has no token for the byte 0x%02X, so text would be lost; "
                        "train it with ByteLevel.alphabet() as its initial_alphabet",
                        byte);
        }
    }
    return TRGA_OK;
}

static trga_status compile_pattern(byte_pairs *b) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    b->pattern = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, NULL);
    if (b->pattern == NULL) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "PCRE2 gave error %d; it must be built with Unicode",
                    error);
    }
    (void)pcre2_jit_compile(b->pattern, PCRE2_JIT_COMPLETE); /* without which it is interpreted */
    return TRGA_OK;
}

/* With a token for every byte, unk_token, fuse_unk and byte_fallback never come into play. */
static trga_status load(trga_tokenizer *t, json_t *model, json_t *splitter, json_t *decoder) {
    static const char options[] = " type add_prefix_space trim_offsets use_regex ";
    byte_pairs *b = t->state = arena_allocate(&t->memory, 1, sizeof *b);
    if (b == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(check_members(model, "model",
                      " type vocab merges dropout unk_token continuing_subword_prefix "
                      "end_of_word_suffix fuse_unk byte_fallback ignore_merges "));
    TRY(require_unset(model, "model", "dropout"));
    TRY(require_unset(model, "model", "continuing_subword_prefix"));
    TRY(require_unset(model, "model", "end_of_word_suffix"));
    TRY(require_unset(model, "model", "ignore_merges"));
    TRY(check_members(splitter, "pre_tokenizer", options));
    TRY(check_members(decoder, "decoder", options));
    bool splits = true;
    TRY(read_flag(&splits, splitter, "use_regex"));
    TRY(read_flag(&b->adds_space, splitter, "add_prefix_space"));
    TRY(find_bytes(b, &t->vocabulary));
    TRY(merges_load(&b->merges, t, json_object_get(model, "merges")));
    return splits && b->merges.count > 0 ? compile_pattern(b) : TRGA_OK;
}

static void release_state(void *state) {
    if (state != NULL) {
        pcre2_code_free(((byte_pairs *)state)->pattern);
    }
}

static void release_scratch(void *scratch) {
    pair_scratch *s = scratch;
    if (s != NULL) {
        pcre2_match_data_free(s->match);
        memory_free(s->spaced.chars);
        merge_scratch_release(&s->merging);
        memory_free(s);
    }
}

/* Of the word that valid text starts with, or 0 if PCRE2 fails. */
static size_t word_length(const byte_pairs *b, pcre2_match_data *match, span text) {
    if (b->pattern == NULL) {
        return text.length;
    }
    int result = pcre2_match(b->pattern, (PCRE2_SPTR)text.chars, text.length, 0, PCRE2_NO_UTF_CHECK,
                             match, NULL);
    return result > 0 ? pcre2_get_ovector_pointer(match)[1] : 0;
}

static trga_status append_bytes(token_list *list, const byte_pairs *b, span text) {
    TRY(RESERVE(list, ids, text.length));
    int32_t *ids = list->ids + list->count;
    for (size_t i = 0; i < text.length; i++) {
        ids[i] = b->byte_ids[(uint8_t)text.chars[i]];
    }
    list->count += text.length;
    return TRGA_OK;
}

static trga_status encode_word(token_list *list, const byte_pairs *b, pair_scratch *s, span word) {
    cached_word *cached = &s->cache[span_hash(word) % CACHE_SLOTS];
    size_t first = list->count;
    if (cached->length == word.length && memcmp(cached->chars, word.chars, word.length) == 0) {
        TRY(RESERVE(list, ids, sizeof cached->ids / sizeof *list->ids));
        memcpy(list->ids + first, cached->ids, sizeof cached->ids);
        list->count += cached->count;
        return TRGA_OK;
    }
    TRY(append_bytes(list, b, word));
    TRY(merges_apply(list, first, &b->merges, &s->merging));
    size_t bytes = (list->count - first) * sizeof *list->ids;
    if (word.length <= sizeof cached->chars && bytes <= sizeof cached->ids) {
        cached->length = (uint8_t)word.length;
        cached->count = (uint8_t)(list->count - first);
        memcpy(cached->chars, word.chars, word.length);
        memcpy(cached->ids, list->ids + first, bytes);
    }
    return TRGA_OK;
}

static trga_status encode_words(token_list *list, const byte_pairs *b, pair_scratch *s, span text) {
    if (s->match == NULL) {
        s->match = pcre2_match_data_create(1, NULL);
    }
    while (text.length > 0) {
        size_t length = word_length(b, s->match, text);
        if (length == 0) {
            return FAIL(TRGA_ERROR_MEMORY, "PCRE2 ran out of memory while splitting text");
        }
        TRY(encode_word(list, b, s, span_part(text, 0, length)));
        text = span_part(text, length, text.length);
    }
    return TRGA_OK;
}

static trga_status encode(token_list *list, const trga_tokenizer *t, void **scratch, span text) {
    const byte_pairs *b = t->state;
    bool needs_space = b->adds_space && text.chars[0] != ' ';
    if (b->merges.count == 0) {
        TRY(append_bytes(list, b, (span){" ", needs_space}));
        return append_bytes(list, b, text);
    }
    pair_scratch *s = *scratch;
    if (s == NULL) {
        TRY(ALLOCATE(s, 1));
        *scratch = s;
    }
    if (needs_space) {
        s->spaced.count = 0;
        TRY(buffer_append(&s->spaced, (span){" ", 1}));
        TRY(buffer_append(&s->spaced, text));
        text = buffer_span(&s->spaced);
    }
    return encode_words(list, b, s, text);
}

/* Only after white space or an apostrophe does the pattern look further than the next character. */
static bool allows_cut(const trga_tokenizer *t, span before, span after) {
    const byte_pairs *b = t->state;
    if (b->adds_space && after.chars[0] != ' ') {
        return false;
    }
    uint32_t last = span_next(before, &(size_t){span_back(before, before.length)});
    if (b->pattern == NULL || is_white_space(last) || last == '\'') {
        return b->merges.count == 0;
    }
    char pair[8];
    char *middle = utf8_put(pair, last);
    char *end = utf8_put(middle, span_next(after, &(size_t){0}));
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    size_t length = word_length(b, match, (span){pair, (size_t)(end - pair)});
    pcre2_match_data_free(match);
    return length == (size_t)(middle - pair);
}

/* A token that is not spelt in the alphabet of bytes, as an added one may be, is its own text. */
static trga_status decode(text_buffer *out, const trga_tokenizer *t, span text, bool is_first) {
    (void)t;
    (void)is_first;
    size_t start = out->count;
    TRY(RESERVE(out, chars, text.length));
    for (size_t at = 0; at < text.length;) {
        int byte = alphabet_byte(span_next(text, &at));
        if (byte < 0) {
            out->count = start;
            return buffer_append(out, text);
        }
        out->chars[out->count++] = (char)byte;
    }
    return TRGA_OK;
}

const scheme byte_pair_scheme = {
    .model_type = "BPE",
    .splitter_type = "ByteLevel",
    .decoder_type = "ByteLevel",
    .load = load,
    .encode = encode,
    .allows_cut = allows_cut,
    .decode = decode,
    .release_state = release_state,
    .release_scratch = release_scratch,
};
