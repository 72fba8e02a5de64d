/* Tokens that are matched in the text as wholes, before it is split into words. */
#include <string.h>

#include "data/tokenizers/parts.h"
#include "formats/tokenizer_documents.h"

static bool are_joined(const added_tokens *added, char first, char second) {
    return (added->joined[(uint8_t)first][(uint8_t)second / 64] >> (uint8_t)second % 64 & 1) != 0;
}

static void add_pattern(added_tokens *added, span pattern, int32_t id, const token *entry) {
    const uint8_t *bytes = (const uint8_t *)pattern.chars;
    word_table_put(&added->words, pattern, id);
    added->starts[bytes[0]] = true;
    for (size_t i = 1; i < pattern.length; i++) {
        added->joined[bytes[i - 1]][bytes[i] / 64] |= UINT64_C(1) << bytes[i] % 64;
    }
    if (entry->strips_right) {
        memset(added->joined[bytes[pattern.length - 1]], 0xFF, sizeof added->joined[0]);
    }
    added->any_strips = added->any_strips || entry->strips_left || entry->strips_right;
}

/* The tokenizers package renumbers a token whose id is not the one that it would have given. */
static trga_status place_token(int32_t *id, trga_tokenizer *t, const json_t *json) {
    span content = json_span(json_object_get(json, "content"));
    const json_t *stated = json_object_get(json, "id");
    if (content.length == 0 || content.length > TOKEN_MOST_BYTES) {
        return FAIL(TRGA_ERROR_INVALID,
                    "an added token's \"content\" must be 1 to %d bytes of text", TOKEN_MOST_BYTES);
    }
    *id = word_table_find(&t->vocabulary, content);
    if (*id == NO_TOKEN) {
        *id = t->size++;
        t->tokens[*id].text = (span){arena_copy_string(&t->memory, content.chars), content.length};
    }
    if (!json_is_integer(stated) || json_integer_value(stated) != *id) {
        return FAIL(TRGA_ERROR_INVALID, "the added token \"%.60s\" must have the id %d",
                    content.chars, *id);
    }
    return t->tokens[*id].text.chars != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static trga_status load_token(trga_tokenizer *t, json_t *json, text_buffer *buffer) {
    int32_t id = NO_TOKEN;
    TRY(check_members(json, "added token",
                      " id content single_word lstrip rstrip normalized special "));
    TRY(require_unset(json, "added token", "single_word"));
    TRY(place_token(&id, t, json));
    token *entry = &t->tokens[id];
    TRY(read_flag(&entry->is_special, json, "special"));
    TRY(read_flag(&entry->strips_left, json, "lstrip"));
    TRY(read_flag(&entry->strips_right, json, "rstrip"));
    bool is_normal = !entry->is_special;
    TRY(read_flag(&is_normal, json, "normalized"));
    if (!is_normal) {
        add_pattern(&t->added_raw, entry->text, id, entry);
        return TRGA_OK;
    }
    span pattern;
    TRY(normalize(&pattern, buffer, &t->normalizer, entry->text));
    if (pattern.length == 0) {
        return FAIL(TRGA_ERROR_INVALID, "added token %d is empty once it is normalized", id);
    }
    pattern.chars = arena_copy(&t->memory, pattern.chars, pattern.length, 1);
    if (pattern.chars == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    add_pattern(&t->added_normal, pattern, id, entry);
    return TRGA_OK;
}

trga_status added_tokens_load(trga_tokenizer *t, json_t *list) {
    if (is_given(list) && !json_is_array(list)) {
        return FAIL(TRGA_ERROR_INVALID, "its \"added_tokens\" must be a list");
    }
    size_t count = json_array_size(list);
    TRY(word_table_create(&t->added_raw.words, &t->memory, count));
    TRY(word_table_create(&t->added_normal.words, &t->memory, count));
    text_buffer buffer = {0};
    trga_status status = TRGA_OK;
    for (size_t i = 0; i < count && status == TRGA_OK; i++) {
        status = load_token(t, json_array_get(list, i), &buffer);
    }
    memory_free(buffer.chars);
    return status;
}

static bool has_space_at(span text, size_t at) {
    return is_white_space(span_next(text, &at));
}

static added_match take_spaces(added_match match, const token *entry, span text) {
    while (entry->strips_left && match.start > 0 &&
           has_space_at(text, span_back(text, match.start))) {
        match.start = span_back(text, match.start);
    }
    while (entry->strips_right && match.end < text.length && has_space_at(text, match.end)) {
        (void)span_next(text, &match.end);
    }
    return match;
}

added_match added_tokens_find(const trga_tokenizer *t, const added_tokens *added, span text) {
    for (size_t start = 0; added->words.longest > 0 && start < text.length; start++) {
        if (!added->starts[(uint8_t)text.chars[start]]) {
            continue;
        }
        size_t reach = start + 1;
        while (reach < text.length && reach - start < added->words.longest &&
               are_joined(added, text.chars[reach - 1], text.chars[reach])) {
            reach++;
        }
        size_t length = 0;
        int32_t id = word_table_find_start(&length, &added->words, span_part(text, start, reach));
        if (id != NO_TOKEN) {
            return take_spaces((added_match){id, start, start + length}, &t->tokens[id], text);
        }
    }
    return (added_match){NO_TOKEN, text.length, text.length};
}

bool added_tokens_allow_cut(const added_tokens *added, span before, span after) {
    return !are_joined(added, before.chars[before.length - 1], after.chars[0]) &&
           !(added->any_strips && has_space_at(before, span_back(before, before.length)));
}
