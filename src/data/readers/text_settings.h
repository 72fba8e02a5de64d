/* How text becomes samples: the preprocessing of kind "text", as docs/text.md specifies. */
#ifndef TRIGA_DATA_READERS_TEXT_SETTINGS_H
#define TRIGA_DATA_READERS_TEXT_SETTINGS_H

#include "data/dataset.h"
#include "formats/json.h"

enum { USUAL_SEQ_LEN = 128, LONGEST_SEQ_LEN = 1 << 20 };

typedef struct text_settings {
    trga_task task; /* TRGA_TASK_INFER until the data decides */
    int64_t seq_len;
    const char *texts[2], *target;  /* columns, or NULL */
    double target_mean, target_std; /* of a regression; 0 until they are known */
    json_t *json;                   /* holds the strings that no option gave */
} text_settings;

static inline bool task_is_language(trga_task task) {
    return task == TRGA_TASK_LM || task == TRGA_TASK_MLM;
}

/* From the options, and what they leave open from their preprocessing. Of one for another task,
 * only the length is used. It must be released even if this fails. */
trga_status text_settings_read(text_settings *s, const trga_dataset_options *options);
void text_settings_release(text_settings *s);

/* Gives a dataset its preprocessing and its tokenizer. */
trga_status text_settings_assign(trga_dataset *data, const text_settings *s,
                                 const trga_tokenizer *tokenizer);

#endif
