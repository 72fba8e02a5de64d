/* A tokenizer's files, as transformers keeps them. In memory it is one document: the compact text
 * of a tokenizer.json, in which a member "roles" names the special tokens that other files give,
 * as in {"pad_token":"[PAD]"}. Documents are new memory, for memory_free. */
#ifndef TRIGA_FORMATS_TOKENIZER_FILES_H
#define TRIGA_FORMATS_TOKENIZER_FILES_H

#include "base/file.h"

#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define TOKENIZER_SPECIALS_FILE "special_tokens_map.json"
#define TOKENIZER_ADDED_FILE "added_tokens.json"
#define TOKENIZER_WORDS_FILE "vocab.txt"
#define TOKENIZER_VOCABULARY_FILE "vocab.json"
#define TOKENIZER_MERGES_FILE "merges.txt"
#define TOKENIZER_FILES                                                                            \
    TOKENIZER_FILE ", " TOKENIZER_WORDS_FILE ", or " TOKENIZER_VOCABULARY_FILE                     \
                   " and " TOKENIZER_MERGES_FILE

/* The key of a model's metadata that holds its document. */
#define METADATA_TOKENIZER "triga.tokenizer"

/* Whether it is "bytes" or "bytes-bert", and the document of such a name. */
bool is_builtin_tokenizer(const char *name);
trga_status tokenizer_builtin_document(char **document, const char *name);

bool folder_has_tokenizer(const char *folder);

/* Reads a folder, or one of the files in it. Gives NULL for a folder that has no tokenizer. */
trga_status tokenizer_files_read(char **document, const char *path);

/* Writes tokenizer.json and tokenizer_config.json, each whole or not at all. `longest_sequence` is
 * the model's, or 0. */
trga_status tokenizer_files_write(const char *folder, const char *document,
                                  int64_t longest_sequence);

#endif
