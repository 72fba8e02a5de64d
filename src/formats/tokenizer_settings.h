/* What transformers keeps beside a tokenizer's vocabulary: its settings and its special tokens. */
#ifndef TRIGA_FORMATS_TOKENIZER_SETTINGS_H
#define TRIGA_FORMATS_TOKENIZER_SETTINGS_H

#include "formats/json.h"

/* A class that takes tokenizer.json as it is. Those of BERT and GPT-2 rebuild parts of it. */
#define GENERIC_CLASS "PreTrainedTokenizerFast"

typedef enum tokenizer_layout { LAYOUT_WHOLE, LAYOUT_WORDS, LAYOUT_MERGES } tokenizer_layout;

/* Those but the document are NULL if the folder lacks their file. */
typedef struct tokenizer_reading {
    tokenizer_layout layout;
    json_t *document;
    json_t *settings, *specials, *added, *model_config;
} tokenizer_reading;

/* Edits the document until it alone says what all the files do. */
trga_status tokenizer_settings_fold(const tokenizer_reading *r);

#endif
