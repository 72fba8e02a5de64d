/* From text to ids. */
#include <inttypes.h>
#include <string.h>

#include "base/versioned.h"
#include "data/tokenizers/parts.h"

void token_list_release(token_list *list) {
    memory_free(list->ids);
    *list = (token_list){0};
}

trga_status tokenizer_scratch_create(tokenizer_scratch **scratch, const trga_tokenizer *tokenizer) {
    TRY(ALLOCATE(*scratch, 1));
    (*scratch)->scheme = tokenizer->scheme;
    return TRGA_OK;
}

void tokenizer_scratch_free(tokenizer_scratch *scratch) {
    if (scratch == NULL) {
        return;
    }
    if (scratch->scheme->release_scratch != NULL) {
        scratch->scheme->release_scratch(scratch->of_scheme);
    }
    memory_free(scratch->normal.chars);
    memory_free(scratch);
}

static trga_status check_utf8(span text) {
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        uint64_t eight = UINT64_MAX;
        if (text.length - at >= sizeof eight) {
            memcpy(&eight, text.chars + at, sizeof eight);
        }
        if ((eight & UINT64_C(0x8080808080808080)) == 0) {
            at += sizeof eight;
        } else if (span_next(text, &at) == NO_CHARACTER) {
            return FAIL(TRGA_ERROR_INVALID,
                        "the text is not UTF-8: it has the byte 0x%02X at offset %zu; convert it",
                        (uint8_t)text.chars[start], start);
        }
    }
    return TRGA_OK;
}

typedef trga_status encoder(token_list *list, const trga_tokenizer *t, tokenizer_scratch *scratch,
                            span text);

static trga_status split_at(const added_tokens *added, encoder *between, token_list *list,
                            const trga_tokenizer *t, tokenizer_scratch *scratch, span text) {
    while (text.length > 0) {
        added_match match = added_tokens_find(t, added, text);
        if (match.start > 0) {
            TRY(between(list, t, scratch, span_part(text, 0, match.start)));
        }
        if (match.id != NO_TOKEN) {
            TRY(RESERVE(list, ids, 1));
            list->ids[list->count++] = match.id;
        }
        text = span_part(text, match.end, text.length);
    }
    return TRGA_OK;
}

static trga_status encode_normal(token_list *list, const trga_tokenizer *t,
                                 tokenizer_scratch *scratch, span text) {
    return t->scheme->encode(list, t, &scratch->of_scheme, text);
}

static trga_status encode_raw(token_list *list, const trga_tokenizer *t, tokenizer_scratch *scratch,
                              span text) {
    TRY(normalize(&text, &scratch->normal, &t->normalizer, text));
    return split_at(&t->added_normal, encode_normal, list, t, scratch, text);
}

trga_status tokenizer_append(token_list *list, const trga_tokenizer *tokenizer,
                             tokenizer_scratch *scratch, const char *text, size_t length) {
    span whole = {text, length};
    TRY(check_utf8(whole));
    return split_at(&tokenizer->added_raw, encode_raw, list, tokenizer, scratch, whole);
}

static bool is_one_character(span text) {
    size_t at = 0;
    return span_next(text, &at) != NO_CHARACTER && at == text.length;
}

static bool allows_cut(const trga_tokenizer *t, text_buffer buffers[2], span before, span after) {
    return is_one_character(before) && is_one_character(after) &&
           added_tokens_allow_cut(&t->added_raw, before, after) &&
           normalize(&before, &buffers[0], &t->normalizer, before) == TRGA_OK &&
           normalize(&after, &buffers[1], &t->normalizer, after) == TRGA_OK && before.length > 0 &&
           after.length > 0 && !normalizer_may_move(&t->normalizer, after) &&
           added_tokens_allow_cut(&t->added_normal, before, after) &&
           t->scheme->allows_cut(t, before, after);
}

size_t tokenizer_last_cut(const trga_tokenizer *tokenizer, const char *text, size_t length) {
    span whole = {text, length};
    text_buffer buffers[2] = {{0}};
    size_t end = length;
    size_t cut = length > 0 ? span_back(whole, end) : 0;
    while (cut > 0) {
        size_t start = span_back(whole, cut);
        if (allows_cut(tokenizer, buffers, span_part(whole, start, cut),
                       span_part(whole, cut, end))) {
            break;
        }
        end = cut;
        cut = start;
    }
    memory_free(buffers[0].chars);
    memory_free(buffers[1].chars);
    return cut;
}

/* Of two that are both cut, the longer keeps the odd token, or the second if they are equal. */
void tokenizer_truncate(size_t counts[2], size_t room) {
    if (counts[0] + counts[1] > room) {
        int shorter = counts[0] > counts[1];
        counts[shorter] = counts[shorter] < room / 2 ? counts[shorter] : room / 2;
        counts[!shorter] = room - counts[shorter];
    }
}

static trga_status fit(size_t counts[2], int64_t most_tokens, int special_count) {
    if (most_tokens == 0) {
        return TRGA_OK;
    }
    if (most_tokens < special_count) {
        return FAIL(TRGA_ERROR_INVALID,
                    "most_tokens is %" PRId64 ", which is no room for the %d special tokens",
                    most_tokens, special_count);
    }
    tokenizer_truncate(counts, (size_t)(most_tokens - special_count));
    return TRGA_OK;
}

/* The second text's ids follow the first's in the tokenizer's list. */
static trga_status frame_texts(trga_tokenizer *t, size_t first_count,
                               const trga_encode_options *options) {
    const token_frame *frame = tokenizer_frame(t, options->pair != NULL);
    int special_count = options->no_special_tokens ? 0 : frame->special_count;
    size_t kept[2] = {first_count, t->texts.count - first_count};
    TRY(fit(kept, options->most_tokens, special_count));
    size_t total = kept[0] + kept[1] + (size_t)special_count;
    TRY(RESERVE(&t->framed, values, 2 * total));
    int64_t *ids = t->framed.values;
    int64_t *type_ids = ids + total;
    t->encoded =
        (trga_tokens){(int64_t)total, ids, type_ids, (int64_t)(t->texts.count - kept[0] - kept[1])};
    for (int p = 0; p < frame->part_count; p++) {
        struct frame_part part = frame->parts[p];
        bool is_second = part.id == FRAME_SECOND;
        size_t count = part.id < 0 ? kept[is_second] : !options->no_special_tokens;
        for (size_t i = 0; i < count; i++) {
            *ids++ = part.id < 0 ? t->texts.ids[(is_second ? first_count : 0) + i] : part.id;
            *type_ids++ = part.type_id;
        }
    }
    return TRGA_OK;
}

trga_status trga_tokenizer_encode(const trga_tokens **tokens, trga_tokenizer *tokenizer,
                                  const char *text, size_t length,
                                  const trga_encode_options *options) {
    REQUIRE(tokens);
    *tokens = NULL;
    REQUIRE(tokenizer);
    REQUIRE(text);
    trga_encode_options given;
    TRY(OPTIONS_READ(&given, options));
    if (given.pair_length > 0) {
        REQUIRE(given.pair);
    }
    if (tokenizer->scratch == NULL) {
        TRY(tokenizer_scratch_create(&tokenizer->scratch, tokenizer));
    }
    token_list *texts = &tokenizer->texts;
    texts->count = 0;
    TRY(tokenizer_append(texts, tokenizer, tokenizer->scratch, text, length));
    size_t first_count = texts->count;
    trga_status status =
        tokenizer_append(texts, tokenizer, tokenizer->scratch, given.pair, given.pair_length);
    if (status != TRGA_OK) {
        error_prefix("the second of the pair");
        return status;
    }
    TRY(frame_texts(tokenizer, first_count, &given));
    *tokens = &tokenizer->encoded;
    return TRGA_OK;
}
