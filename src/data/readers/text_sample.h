/* One or two texts as a model takes them: tokenized, cut to length, framed and padded. */
#ifndef TRIGA_DATA_READERS_TEXT_SAMPLE_H
#define TRIGA_DATA_READERS_TEXT_SAMPLE_H

#include "data/dataset.h"
#include "data/tokenizers/tokenizer.h"

/* The fields of every source of text. Its inputs are I64 [seq_len]. */
enum { INPUT_IDS, TOKEN_TYPE_IDS, ATTENTION_MASK, TEXT_INPUTS, TEXT_TARGET = TEXT_INPUTS };

extern const char *const text_input_names[TEXT_INPUTS];

trga_status text_dataset_create(trga_dataset **created, const char *name, int64_t seq_len,
                                trga_field target, int64_t size);

/* How many tokens of text fit beside a frame's special ones. It fails if none do. */
trga_status text_room(int64_t *room, const token_frame *frame, int64_t seq_len);

typedef struct text_sample {
    const token_frame *frame;
    const int32_t *ids; /* of the first text, then of the second */
    int32_t counts[2];
} text_sample;

/* Without its padding. */
static inline int64_t text_sample_length(const text_sample *sample) {
    return sample->counts[0] + sample->counts[1] + sample->frame->special_count;
}

/* Writes `length` elements of each input. */
void text_sample_write(void *const *inputs, int64_t length, const text_sample *sample,
                       const trga_tokenizer *tokenizer);

typedef struct text_encoder {
    int64_t seq_len;
    const trga_tokenizer *tokenizer;
    tokenizer_scratch *scratch;
    token_list tokens;
    int64_t samples, cut_samples, cut_tokens;
} text_encoder;

/* Borrows the tokenizer. It must be released even if this fails; so may a zeroed one be. */
trga_status text_encoder_init(text_encoder *e, const trga_tokenizer *tokenizer, int64_t seq_len);
void text_encoder_release(text_encoder *e);

/* The second text may be NULL. The ids go in `memory`. */
trga_status text_encode(text_sample *sample, text_encoder *e, const char *const texts[2],
                        arena *memory);

/* Warns of what has been cut off, if anything. */
void text_encoder_report(const text_encoder *e, const char *source);

#endif
