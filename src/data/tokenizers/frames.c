/* The post-processors of tokenizer.json, each of which comes down to two frames. */
#include <string.h>

#include "data/tokenizers/parts.h"
#include "formats/tokenizer_documents.h"

#define WHAT "post_processor"

static trga_status add_part(token_frame *frame, int32_t id, int32_t type_id) {
    if (frame->part_count == FRAME_MOST_PARTS) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "its " WHAT " has more than the limit of %d parts",
                    FRAME_MOST_PARTS);
    }
    frame->parts[frame->part_count++] = (struct frame_part){id, type_id};
    frame->special_count += id >= 0;
    return TRGA_OK;
}

static trga_status add_special(token_frame *frame, const trga_tokenizer *t, const json_t *id,
                               int32_t type_id) {
    json_int_t value = json_integer_value(id);
    if (!json_is_integer(id) || value < 0 || value >= t->size) {
        return FAIL(TRGA_ERROR_INVALID, "its " WHAT " adds a token that is not in the vocabulary");
    }
    return add_part(frame, (int32_t)value, type_id);
}

/* In a pattern, A and B are the texts, c and s are cls and sep, and | starts the second type. */
static trga_status load_pattern(token_frame *frame, const trga_tokenizer *t,
                                const json_t *processor, const char *pattern) {
    int32_t type_id = 0;
    for (; *pattern != '\0'; pattern++) {
        if (*pattern == '|') {
            type_id = 1;
        } else if (*pattern == 'A' || *pattern == 'B') {
            TRY(add_part(frame, *pattern == 'A' ? FRAME_FIRST : FRAME_SECOND, type_id));
        } else {
            const json_t *named = json_object_get(processor, *pattern == 'c' ? "cls" : "sep");
            TRY(add_special(frame, t, json_array_get(named, 1), type_id));
        }
    }
    return TRGA_OK;
}

static trga_status load_patterns(trga_tokenizer *t, const json_t *processor, const char *single,
                                 const char *pair) {
    TRY(load_pattern(&t->frames[0], t, processor, single));
    return load_pattern(&t->frames[1], t, processor, pair);
}

static trga_status load_piece(token_frame *frame, const trga_tokenizer *t, const json_t *piece,
                              const json_t *specials) {
    const json_t *text = json_object_get(piece, "Sequence");
    const json_t *body = text != NULL ? text : json_object_get(piece, "SpecialToken");
    const char *name = json_span(json_object_get(body, "id")).chars;
    json_int_t type_id = json_integer_value(json_object_get(body, "type_id"));
    const json_t *ids = json_object_get(json_object_get(specials, name), "ids");
    bool is_known =
        text != NULL ? strcmp(name, "A") == 0 || strcmp(name, "B") == 0 : json_is_array(ids);
    if (!is_known || type_id < 0 || type_id > INT16_MAX) {
        return FAIL(TRGA_ERROR_INVALID, "its " WHAT " has a malformed part, \"%.60s\"", name);
    }
    if (text != NULL) {
        return add_part(frame, name[0] == 'A' ? FRAME_FIRST : FRAME_SECOND, (int32_t)type_id);
    }
    for (size_t i = 0; i < json_array_size(ids); i++) {
        TRY(add_special(frame, t, json_array_get(ids, i), (int32_t)type_id));
    }
    return TRGA_OK;
}

static int count_parts(const token_frame *frame, int32_t id) {
    int count = 0;
    for (int i = 0; i < frame->part_count; i++) {
        count += frame->parts[i].id == id;
    }
    return count;
}

static trga_status load_template(trga_tokenizer *t, const json_t *processor, bool is_pair) {
    const char *key = is_pair ? "pair" : "single";
    const json_t *pieces = json_object_get(processor, key);
    token_frame *frame = &t->frames[is_pair];
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        TRY(load_piece(frame, t, json_array_get(pieces, i),
                       json_object_get(processor, "special_tokens")));
    }
    if (count_parts(frame, FRAME_FIRST) != 1 || count_parts(frame, FRAME_SECOND) != is_pair) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "its " WHAT "'s \"%s\" must have each text once", key);
    }
    return TRGA_OK;
}

/* Of the options, trim_offsets, add_prefix_space and use_regex bear only on offsets here. */
trga_status frames_load(trga_tokenizer *t, json_t *processor) {
    if (!is_given(processor) || has_type(processor, "ByteLevel")) {
        TRY(check_members(processor, WHAT, " type add_prefix_space trim_offsets use_regex "));
        return load_patterns(t, processor, "A", "A|B");
    }
    if (has_type(processor, "BertProcessing")) {
        TRY(check_members(processor, WHAT, " type sep cls "));
        return load_patterns(t, processor, "cAs", "cAs|Bs");
    }
    if (has_type(processor, "RobertaProcessing")) {
        TRY(check_members(processor, WHAT, " type sep cls trim_offsets add_prefix_space "));
        return load_patterns(t, processor, "cAs", "cAssBs");
    }
    if (has_type(processor, "TemplateProcessing")) {
        TRY(check_members(processor, WHAT, " type single pair special_tokens "));
        TRY(load_template(t, processor, false));
        return load_template(t, processor, true);
    }
    return refuse_type(processor, WHAT,
                       "TemplateProcessing, BertProcessing, RobertaProcessing or ByteLevel");
}
