/* Tokenizers, which turn UTF-8 text into the ids that a model takes, and back. See
 * docs/tokenizers.md. */
#ifndef TRIGA_TOKENIZER_H
#define TRIGA_TOKENIZER_H

#include "triga/tensor.h"

typedef struct trga_tokenizer trga_tokenizer;

/* Opens a WordPiece or byte-level BPE tokenizer: a tokenizer.json or vocab.txt, a Hugging Face
 * folder, "hf:OWNER/NAME" or a run folder. "bytes" has a token for each byte, and "bytes-bert" has
 * BERT's special tokens too. */
TRGA_API trga_status trga_tokenizer_open(trga_tokenizer **tokenizer, const char *source);

/* Models and datasets keep what they need of a tokenizer, so it may be freed before them. */
TRGA_API void trga_tokenizer_free(trga_tokenizer *tokenizer);

/* One more than the largest id. */
TRGA_API int64_t trga_tokenizer_size(const trga_tokenizer *tokenizer);

/* The id that stands between documents, at which generation should stop; or -1. */
TRGA_API int64_t trga_tokenizer_end_of_text(const trga_tokenizer *tokenizer);

/* The tokenizer owns it, until its next call. */
typedef struct trga_tokens {
    int64_t count;
    const int64_t *ids;
    const int64_t *type_ids; /* 0 for the first text, 1 for its pair */
    int64_t dropped;         /* tokens that were cut off */
} trga_tokens;

typedef struct trga_encode_options {
    size_t size;
    const char *pair; /* a second text */
    size_t pair_length;
    int64_t most_tokens;    /* cut the end off the longer text until all fit in this many */
    bool no_special_tokens; /* leave out the likes of [CLS] and [SEP] */
} trga_encode_options;

/* Encodes `length` bytes. Text that is not UTF-8 is refused. */
TRGA_API trga_status trga_tokenizer_encode(const trga_tokens **tokens, trga_tokenizer *tokenizer,
                                           const char *text, size_t length,
                                           const trga_encode_options *options);

/* Gives UTF-8 that the tokenizer owns until its next call, with a NUL after its `length` bytes.
 * Bytes that are no whole character become U+FFFD. */
TRGA_API trga_status trga_tokenizer_decode(const char **text, size_t *length,
                                           trga_tokenizer *tokenizer, const int64_t *ids,
                                           int64_t count);

#endif
