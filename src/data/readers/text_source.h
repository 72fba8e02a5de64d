/* Text as a dataset: labelled, or running text for a language model. See docs/text.md. */
#ifndef TRIGA_DATA_READERS_TEXT_SOURCE_H
#define TRIGA_DATA_READERS_TEXT_SOURCE_H

#include "data/readers/classes.h"
#include "data/readers/text_settings.h"

#define PLAIN_TEXT_ENDINGS ".txt .text .md .rst .raw .tokens"

/* A file or folder, by the options' tokenizer. On failure, all three may leave a dataset behind. */
trga_status text_source_open(trga_dataset **data, const char *path,
                             const trga_dataset_options *options, const class_list *classes);

/* It chooses between these. */
trga_status labelled_text_open(trga_dataset **data, const char *path, text_settings settings,
                               const trga_dataset_options *options, const class_list *classes);
trga_status running_text_open(trga_dataset **data, const char *path, text_settings settings,
                              const trga_dataset_options *options);

#endif
