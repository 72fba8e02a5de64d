#include "data/readers/text_sample.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"

const char *const text_input_names[TEXT_INPUTS] = {"input_ids", "token_type_ids", "attention_mask"};

trga_status text_dataset_create(trga_dataset **created, const char *name, int64_t seq_len,
                                trga_field target, int64_t size) {
    trga_field fields[TEXT_INPUTS + 1] = {[TEXT_TARGET] = target};
    for (int i = 0; i < TEXT_INPUTS; i++) {
        fields[i] = (trga_field)TRGA_FIELD(.name = text_input_names[i], .dtype = TRGA_I64,
                                           .shape = TRGA_SHAPE(seq_len));
    }
    return dataset_create(created, name, fields, TEXT_INPUTS + 1, size);
}

trga_status text_room(int64_t *room, const token_frame *frame, int64_t seq_len) {
    *room = seq_len - frame->special_count;
    if (*room < 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--seq-len %" PRId64
                    " leaves no room for text beside the tokenizer's %d special tokens; raise it",
                    seq_len, frame->special_count);
    }
    return TRGA_OK;
}

void text_sample_write(void *const *inputs, int64_t length, const text_sample *sample,
                       const trga_tokenizer *tokenizer) {
    int64_t *ids = inputs[INPUT_IDS];
    int64_t *types = inputs[TOKEN_TYPE_IDS];
    int64_t *mask = inputs[ATTENTION_MASK];
    int64_t at = 0;
    for (int p = 0; p < sample->frame->part_count; p++) {
        const struct frame_part *part = &sample->frame->parts[p];
        bool is_second = part->id == FRAME_SECOND;
        const int32_t *from =
            part->id >= 0 ? &part->id : sample->ids + (is_second ? sample->counts[0] : 0);
        int32_t count = part->id >= 0 ? 1 : sample->counts[is_second];
        for (int32_t i = 0; i < count; i++, at++) {
            ids[at] = from[i];
            types[at] = part->type_id;
            mask[at] = 1;
        }
    }
    int32_t padding = tokenizer_role_id(tokenizer, TOKEN_PADDING);
    for (; at < length; at++) {
        ids[at] = padding != NO_TOKEN ? padding : 0;
        types[at] = mask[at] = 0;
    }
}

trga_status text_encoder_init(text_encoder *e, const trga_tokenizer *tokenizer, int64_t seq_len) {
    *e = (text_encoder){.tokenizer = tokenizer, .seq_len = seq_len};
    return tokenizer_scratch_create(&e->scratch, tokenizer);
}

void text_encoder_release(text_encoder *e) {
    tokenizer_scratch_free(e->scratch);
    token_list_release(&e->tokens);
}

trga_status text_encode(text_sample *sample, text_encoder *e, const char *const texts[2],
                        arena *memory) {
    const token_frame *frame = tokenizer_frame(e->tokenizer, texts[1] != NULL);
    int64_t room = 0;
    TRY(text_room(&room, frame, e->seq_len));
    size_t starts[2] = {0, 0};
    size_t counts[2] = {0, 0};
    e->tokens.count = 0;
    for (int i = 0; i < 2 && texts[i] != NULL; i++) {
        starts[i] = e->tokens.count;
        TRY(tokenizer_append(&e->tokens, e->tokenizer, e->scratch, texts[i], strlen(texts[i])));
        counts[i] = e->tokens.count - starts[i];
    }
    tokenizer_truncate(counts, (size_t)room);
    size_t kept = counts[0] + counts[1];
    int32_t *ids = arena_allocate(memory, kept, sizeof *ids);
    TRY(ids != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    for (size_t i = 0; i < kept; i++) {
        ids[i] = e->tokens.ids[i < counts[0] ? i : starts[1] + i - counts[0]];
    }
    *sample = (text_sample){frame, ids, {(int32_t)counts[0], (int32_t)counts[1]}};
    e->samples++;
    e->cut_samples += kept < e->tokens.count;
    e->cut_tokens += (int64_t)(e->tokens.count - kept);
    return TRGA_OK;
}

void text_encoder_report(const text_encoder *e, const char *source) {
    if (e->cut_samples > 0) {
        log_line(TRGA_LOG_WARNING,
                 "%s: %" PRId64 " of %" PRId64 " samples are cut to %" PRId64
                 " tokens, which drops %" PRId64 " tokens; --seq-len sets the limit",
                 source, e->cut_samples, e->samples, e->seq_len, e->cut_tokens);
    }
}
