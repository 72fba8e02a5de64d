/* A batch of texts on its way through a model, for prediction. */
#ifndef TRIGA_DATA_READERS_TEXT_BATCH_H
#define TRIGA_DATA_READERS_TEXT_BATCH_H

#include "data/readers/text_sample.h"
#include "data/readers/text_settings.h"
#include "triga/predict.h"

typedef struct text_batch {
    trga_model *model;
    trga_tokenizer
        *tokenizer; /* NULL unless the model is one of text, and then the rest is unset */
    text_settings settings;
    text_encoder encoder;
    bool fills_masks;      /* a sample's outputs are the logits at its one mask token */
    int64_t output_length; /* of a sample */
    int input_count;
    int inputs[TEXT_INPUTS]; /* which field each of the model's inputs is */
} text_batch;

/* It must be released even if this fails. */
trga_status text_batch_init(text_batch *b, trga_model *model, const trga_predict_options *options);
void text_batch_release(text_batch *b);

/* The ids go in `memory`. */
trga_status text_batch_encode(text_sample *sample, text_batch *b, const char *const texts[2],
                              arena *memory);

/* Writes `output_length` values for each sample. Its working memory is `memory`. */
trga_status text_batch_run(float *outputs, text_batch *b, const text_sample *samples, int64_t rows,
                           arena *memory);

#endif
