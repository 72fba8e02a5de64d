/* From ids to text. */
#include <inttypes.h>

#include "data/tokenizers/parts.h"

/* How many of the first bytes are a character or could begin one, and at least 1. Unicode advises
 * one U+FFFD for each such run. */
static size_t character_length(bool *is_whole, span bytes) {
    uint8_t lead = (uint8_t)bytes.chars[0];
    size_t wanted = lead < 0xC2 || lead > 0xF4 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    size_t length = 1;
    while (length < wanted && length < bytes.length && (uint8_t)bytes.chars[length] >= low &&
           (uint8_t)bytes.chars[length] <= high) {
        length++;
        low = 0x80;
        high = 0xBF;
    }
    *is_whole = lead < 0x80 || (wanted > 1 && length == wanted);
    return length;
}

static trga_status repair(text_buffer *out, span bytes) {
    out->count = 0;
    while (bytes.length > 0) {
        bool is_whole = false;
        size_t length = character_length(&is_whole, bytes);
        TRY(buffer_append(out, is_whole ? span_part(bytes, 0, length) : (span){"\xEF\xBF\xBD", 3}));
        bytes = span_part(bytes, length, bytes.length);
    }
    return buffer_append(out, (span){"", 1});
}

trga_status trga_tokenizer_decode(const char **text, size_t *length, trga_tokenizer *tokenizer,
                                  const int64_t *ids, int64_t count) {
    REQUIRE(text);
    *text = NULL;
    REQUIRE(tokenizer);
    if (count < 0) {
        return FAIL(TRGA_ERROR_INVALID, "%s: `count` is negative", __func__);
    }
    tokenizer->bytes.count = 0;
    for (int64_t i = 0; i < count; i++) {
        REQUIRE(ids);
        if (ids[i] < 0 || ids[i] >= tokenizer->size ||
            tokenizer->tokens[ids[i]].text.chars == NULL) {
            return FAIL(TRGA_ERROR_INVALID,
                        "no token has the id %" PRId64 "; this tokenizer's are below %d", ids[i],
                        tokenizer->size);
        }
        TRY(tokenizer->scheme->decode(&tokenizer->bytes, tokenizer, tokenizer->tokens[ids[i]].text,
                                      i == 0));
    }
    TRY(repair(&tokenizer->decoded, buffer_span(&tokenizer->bytes)));
    *text = tokenizer->decoded.chars;
    if (length != NULL) {
        *length = tokenizer->decoded.count - 1;
    }
    return TRGA_OK;
}
