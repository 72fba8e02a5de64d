/* BERT's normalizer, with its four steps taken a character at a time. */
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "data/tokenizers/parts.h"
#include "formats/tokenizer_documents.h"

enum {
    DROPPED = 0xFF,
    MOST_PARTS = 8,                      /* of a character's decomposition */
    MOST_GROWTH = 4 * MOST_PARTS + 2,    /* bytes that one character becomes */
    LONGEST_SORT = 4 * TOKEN_MOST_BYTES, /* more bytes of marks are an unknown word in any order */
};

static const utf8proc_property_t *properties(uint32_t c) {
    return utf8proc_get_property((utf8proc_int32_t)c);
}

static bool is_unclean(uint32_t c) {
    int category = properties(c)->category;
    return c != '\t' && c != '\n' && c != '\r' &&
           (c == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
            category == UTF8PROC_CATEGORY_CO);
}

static bool is_ideograph(uint32_t c) {
    static const uint32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                         {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                         {0x2F800, 0x2FA1F}};
    for (int i = 0; i < COUNT_OF(blocks) && c >= blocks[i][0]; i++) {
        if (c <= blocks[i][1]) {
            return true;
        }
    }
    return false;
}

typedef struct output {
    text_buffer *text;
    size_t marks_start; /* of the combining marks at its end, which are in canonical order */
} output;

static void put(output *out, uint32_t c) {
    out->text->count =
        (size_t)(utf8_put(out->text->chars + out->text->count, c) - out->text->chars);
    out->marks_start = out->text->count;
}

static void put_cased(output *out, const normalizer *how, uint32_t c) {
    put(out, how->lowers ? (uint32_t)utf8proc_tolower((utf8proc_int32_t)c) : c);
    if (how->lowers && c == 0x130) { /* the one capital whose lower case is two characters */
        put(out, 0x307);
    }
}

static void put_mark(output *out, uint32_t c) {
    span text = buffer_span(out->text);
    size_t place = text.length;
    while (place > out->marks_start && text.length - out->marks_start <= LONGEST_SORT) {
        size_t at = span_back(text, place);
        if (properties(span_next(text, &at))->combining_class <= properties(c)->combining_class) {
            break;
        }
        place = span_back(text, place);
    }
    char bytes[4];
    size_t length = (size_t)(utf8_put(bytes, c) - bytes);
    memmove(out->text->chars + place + length, out->text->chars + place, text.length - place);
    memcpy(out->text->chars + place, bytes, length);
    out->text->count += length;
}

static void put_without_accents(output *out, const normalizer *how, uint32_t c) {
    utf8proc_int32_t parts[MOST_PARTS];
    int64_t count =
        utf8proc_decompose_char((utf8proc_int32_t)c, parts, MOST_PARTS, UTF8PROC_DECOMPOSE, NULL);
    for (int64_t i = 0; i < min_i64(count, MOST_PARTS); i++) {
        const utf8proc_property_t *part = properties((uint32_t)parts[i]);
        bool is_accent = part->category == UTF8PROC_CATEGORY_MN;
        if (part->combining_class == 0 && is_accent) {
            out->marks_start = out->text->count;
        } else if (part->combining_class == 0) {
            put_cased(out, how, (uint32_t)parts[i]);
        } else if (!is_accent) {
            put_mark(out, (uint32_t)parts[i]);
        }
    }
}

static void put_normal(output *out, const normalizer *how, uint32_t c) {
    if (how->cleans && is_unclean(c)) {
        return;
    }
    bool is_spaced = how->spaces_ideographs && is_ideograph(c);
    if (is_spaced) {
        put(out, ' ');
    }
    (how->strips_accents ? put_without_accents
                         : put_cased)(out, how, how->cleans && is_white_space(c) ? ' ' : c);
    if (is_spaced) {
        put(out, ' ');
    }
}

trga_status normalize(span *normal, text_buffer *buffer, const normalizer *how, span text) {
    if (!how->is_present) {
        *normal = text;
        return TRGA_OK;
    }
    output out = {buffer, 0};
    buffer->count = 0;
    TRY(RESERVE(buffer, chars, text.length));
    for (size_t at = 0; at < text.length;) {
        char *end = buffer->chars + buffer->count;
        for (; at < text.length && (uint8_t)text.chars[at] < 0x80; at++) {
            *end = (char)how->ascii[(uint8_t)text.chars[at]];
            end += (uint8_t)*end != DROPPED;
        }
        if (end != buffer->chars + buffer->count) {
            out.marks_start = buffer->count = (size_t)(end - buffer->chars);
        }
        if (at < text.length) {
            TRY(RESERVE(buffer, chars, text.length - at + MOST_GROWTH));
            put_normal(&out, how, span_next(text, &at));
        }
    }
    *normal = buffer_span(buffer);
    return TRGA_OK;
}

bool normalizer_may_move(const normalizer *how, span normal) {
    return how->strips_accents && properties(span_next(normal, &(size_t){0}))->combining_class != 0;
}

trga_status normalizer_load(normalizer *loaded, json_t *json) {
    if (!is_given(json)) {
        return TRGA_OK;
    }
    if (!has_type(json, "BertNormalizer")) {
        return refuse_type(json, "normalizer", "BertNormalizer or null");
    }
    TRY(check_members(json, "normalizer",
                      " type clean_text handle_chinese_chars strip_accents lowercase "));
    *loaded = (normalizer){true, .cleans = true, .spaces_ideographs = true, .lowers = true};
    TRY(read_flag(&loaded->cleans, json, "clean_text"));
    TRY(read_flag(&loaded->spaces_ideographs, json, "handle_chinese_chars"));
    TRY(read_flag(&loaded->lowers, json, "lowercase"));
    loaded->strips_accents = loaded->lowers;
    TRY(read_flag(&loaded->strips_accents, json, "strip_accents"));
    for (int c = 0; c < COUNT_OF(loaded->ascii); c++) {
        char bytes[MOST_GROWTH] = {(char)DROPPED};
        put_normal(&(output){&(text_buffer){bytes, 0, sizeof bytes}, 0}, loaded, (uint32_t)c);
        loaded->ascii[c] = (uint8_t)bytes[0];
    }
    return TRGA_OK;
}
