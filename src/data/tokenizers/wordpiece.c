/* BERT's scheme: split at white space and punctuation, then take each word's longest pieces. */
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "data/tokenizers/parts.h"

typedef enum character_kind { KIND_LETTER, KIND_SPACE, KIND_PUNCTUATION } character_kind;

typedef struct wordpiece {
    word_table endings; /* the tokens that go on a word, without their prefix */
    int32_t unknown;
    size_t longest_word; /* in characters */
    uint8_t ascii_kinds[128];
    span decoder_prefix;
    bool tidies;
} wordpiece;

static character_kind kind_of(uint32_t c) {
    if (is_white_space(c)) {
        return KIND_SPACE;
    }
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)c);
    utf8proc_category_t last = c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
    return category >= UTF8PROC_CATEGORY_PC && category <= last ? KIND_PUNCTUATION : KIND_LETTER;
}

static bool starts_with(span text, span prefix) {
    return text.length >= prefix.length && memcmp(text.chars, prefix.chars, prefix.length) == 0;
}

static span prefix_in(const json_t *component, const char *key) {
    const json_t *prefix = json_object_get(component, key);
    return prefix != NULL ? json_span(prefix) : (span){"##", 2};
}

static trga_status load_model(wordpiece *w, trga_tokenizer *t, json_t *model) {
    TRY(check_members(model, "model",
                      " type vocab unk_token continuing_subword_prefix max_input_chars_per_word "));
    span unknown = json_span(json_object_get(model, "unk_token"));
    w->unknown = word_table_find(&t->vocabulary, unknown);
    if (w->unknown == NO_TOKEN) {
        return FAIL(TRGA_ERROR_INVALID, "its vocabulary lacks the unk_token, \"%.60s\"",
                    unknown.chars);
    }
    json_int_t longest = json_integer_value(json_object_get(model, "max_input_chars_per_word"));
    if (longest < 1 || longest > TOKEN_MOST_BYTES) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "its max_input_chars_per_word must be from 1 to %d",
                    TOKEN_MOST_BYTES);
    }
    w->longest_word = (size_t)longest;
    span prefix = prefix_in(model, "continuing_subword_prefix");
    TRY(word_table_create(&w->endings, &t->memory, (size_t)t->vocabulary_count));
    for (int32_t id = 0; id < t->size; id++) {
        span text = t->tokens[id].text;
        if (text.chars != NULL && starts_with(text, prefix)) {
            word_table_put(&w->endings, span_part(text, prefix.length, text.length), id);
        }
    }
    return TRGA_OK;
}

static trga_status load(trga_tokenizer *t, json_t *model, json_t *splitter, json_t *decoder) {
    wordpiece *w = t->state = arena_allocate(&t->memory, 1, sizeof *w);
    if (w == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int c = 0; c < COUNT_OF(w->ascii_kinds); c++) {
        w->ascii_kinds[c] = (uint8_t)kind_of((uint32_t)c);
    }
    TRY(load_model(w, t, model));
    TRY(check_members(splitter, "pre_tokenizer", " type "));
    TRY(check_members(decoder, "decoder", " type prefix cleanup "));
    w->tidies = true;
    TRY(read_flag(&w->tidies, decoder, "cleanup"));
    w->decoder_prefix = prefix_in(decoder, "prefix");
    w->decoder_prefix.chars = arena_copy_string(&t->memory, w->decoder_prefix.chars);
    return w->decoder_prefix.chars != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* A word with any part that no token spells is one unknown token. */
static trga_status encode_word(token_list *list, const trga_tokenizer *t, span word,
                               size_t characters) {
    const wordpiece *w = t->state;
    bool is_known = characters <= w->longest_word;
    size_t first = list->count;
    TRY(RESERVE(list, ids, is_known ? characters : 1));
    for (size_t at = 0, length = 0; is_known && at < word.length; at += length) {
        int32_t id = word_table_find_start(&length, at == 0 ? &t->vocabulary : &w->endings,
                                           span_part(word, at, word.length));
        list->ids[list->count++] = id;
        is_known = id != NO_TOKEN;
    }
    if (!is_known) {
        list->count = first;
        list->ids[list->count++] = w->unknown;
    }
    return TRGA_OK;
}

static trga_status encode(token_list *list, const trga_tokenizer *t, void **scratch, span text) {
    const wordpiece *w = t->state;
    size_t start = 0;
    size_t characters = 0;
    (void)scratch;
    for (size_t at = 0; at < text.length;) {
        size_t end = at;
        uint32_t c = span_next(text, &at);
        character_kind kind = c < 0x80 ? (character_kind)w->ascii_kinds[c] : kind_of(c);
        if (kind == KIND_LETTER) {
            characters++;
            continue;
        }
        TRY(encode_word(list, t, span_part(text, start, end), characters));
        if (kind == KIND_PUNCTUATION) {
            TRY(encode_word(list, t, span_part(text, end, at), 1));
        }
        start = at;
        characters = 0;
    }
    return encode_word(list, t, span_part(text, start, text.length), characters);
}

static bool allows_cut(const trga_tokenizer *t, span before, span after) {
    (void)t;
    (void)before;
    return kind_of(span_next(after, &(size_t){0})) != KIND_LETTER;
}

/* Rewrites what follows `start`, with a replacement that is no longer than what it replaces. */
static void replace_all(text_buffer *out, size_t start, const char *from, const char *to) {
    span pattern = {from, strlen(from)};
    size_t end = start;
    for (size_t at = start; at < out->count;) {
        if (starts_with(span_part(buffer_span(out), at, out->count), pattern)) {
            for (const char *c = to; *c != '\0'; c++) {
                out->chars[end++] = *c;
            }
            at += pattern.length;
        } else {
            out->chars[end++] = out->chars[at++];
        }
    }
    out->count = end;
}

static trga_status decode(text_buffer *out, const trga_tokenizer *t, span text, bool is_first) {
    static const char *const tidied[][2] = {{" .", "."},     {" ?", "?"},           {" !", "!"},
                                            {" ,", ","},     {" ' ", "'"},          {" n't", "n't"},
                                            {" 'm", "'m"},   {" do not", " don't"}, {" 's", "'s"},
                                            {" 've", "'ve"}, {" 're", "'re"}};
    const wordpiece *w = t->state;
    size_t start = out->count;
    if (!is_first && starts_with(text, w->decoder_prefix)) {
        text = span_part(text, w->decoder_prefix.length, text.length);
    } else if (!is_first) {
        TRY(buffer_append(out, (span){" ", 1}));
    }
    TRY(buffer_append(out, text));
    for (int i = 0; w->tidies && i < COUNT_OF(tidied); i++) {
        replace_all(out, start, tidied[i][0], tidied[i][1]);
    }
    return TRGA_OK;
}

const scheme wordpiece_scheme = {
    .model_type = "WordPiece",
    .splitter_type = "BertPreTokenizer",
    .decoder_type = "WordPiece",
    .load = load,
    .encode = encode,
    .allows_cut = allows_cut,
    .decode = decode,
};
