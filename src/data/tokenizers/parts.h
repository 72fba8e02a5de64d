/* What a tokenizer is made of. Text is split at added tokens, normalized, split again at the added
 * tokens that match normalized text, and what lies between goes to the scheme. */
#ifndef TRIGA_DATA_TOKENIZERS_PARTS_H
#define TRIGA_DATA_TOKENIZERS_PARTS_H

#include <stdatomic.h>

#include "data/tokenizers/word_table.h"
#include "formats/json.h"

enum { TOKEN_MOST_BYTES = 1024 };

typedef struct token {
    span text; /* whose `chars` is NULL for an id that has no token */
    bool is_special;
    bool strips_left, strips_right; /* an added token takes the white space beside it */
} token;

/* ---- Normalizing (normalizer.c) ------------------------------------------------------------- */

typedef struct normalizer {
    bool is_present;
    bool cleans, spaces_ideographs, strips_accents, lowers;
    uint8_t ascii[128]; /* what each becomes */
} normalizer;

trga_status normalizer_load(normalizer *loaded, json_t *json);

/* Gives the text itself, or what it becomes in `buffer`. */
trga_status normalize(span *normal, text_buffer *buffer, const normalizer *how, span text);

/* Whether normalized text starts with a mark that could trade places with what is before it. */
bool normalizer_may_move(const normalizer *how, span normal);

/* ---- Added tokens (added_tokens.c) ---------------------------------------------------------- */

typedef struct added_tokens {
    word_table words;
    bool starts[256];
    bool any_strips;
    uint64_t joined[256][4]; /* a bit for each byte that a match may have after each byte */
} added_tokens;

/* Needs the vocabulary, room after it, and the normalizer. */
trga_status added_tokens_load(trga_tokenizer *t, json_t *list);

typedef struct added_match {
    int32_t id;
    size_t start, end; /* with the white space that it takes */
} added_match;

/* The leftmost and then longest match. With none, it is NO_TOKEN at the end of the text. */
added_match added_tokens_find(const trga_tokenizer *t, const added_tokens *added, span text);

/* Whether no match can reach from the end of one text into the next. Neither is empty. */
bool added_tokens_allow_cut(const added_tokens *added, span before, span after);

/* ---- Schemes (wordpiece.c, byte_pairs.c) ---------------------------------------------------- */

/* A model of tokenizer.json with its pre-tokenizer and decoder. Its text is normalized. */
typedef struct scheme {
    const char *model_type, *splitter_type, *decoder_type;
    trga_status (*load)(trga_tokenizer *t, json_t *model, json_t *splitter, json_t *decoder);
    trga_status (*encode)(token_list *list, const trga_tokenizer *t, void **scratch, span text);

    /* Whether the words part between these two, whatever surrounds them. Neither is empty. */
    bool (*allows_cut)(const trga_tokenizer *t, span before, span after);

    /* Appends a token's bytes. */
    trga_status (*decode)(text_buffer *out, const trga_tokenizer *t, span text, bool is_first);

    /* Both are optional, and accept NULL. */
    void (*release_state)(void *state);
    void (*release_scratch)(void *scratch);
} scheme;

extern const scheme wordpiece_scheme, byte_pair_scheme;

/* ---- The whole ------------------------------------------------------------------------------ */

struct tokenizer_scratch {
    const scheme *scheme;
    void *of_scheme;
    text_buffer normal;
};

struct trga_tokenizer {
    atomic_int references;
    arena memory;
    span document;

    token *tokens;
    int32_t size;
    word_table vocabulary; /* without the added tokens */
    int32_t vocabulary_count;
    added_tokens added_raw, added_normal;
    normalizer normalizer;
    const scheme *scheme;
    void *state; /* the scheme's */
    token_frame frames[2];
    int32_t roles[TOKEN_ROLES];

    /* What the public functions work in and return. */
    tokenizer_scratch *scratch;
    token_list texts;
    struct {
        int64_t *values;
        size_t count, capacity;
    } framed;
    trga_tokens encoded;
    text_buffer bytes, decoded;
};

/* ---- Reading a document (load.c, frames.c) -------------------------------------------------- */

/* Fills a zeroed tokenizer, which is freed as usual if this fails. */
trga_status tokenizer_load(trga_tokenizer *t, json_t *document);
trga_status frames_load(trga_tokenizer *t, json_t *processor);

/* A string's text, which is empty for anything else. */
span json_span(const json_t *value);
bool has_type(const json_t *component, const char *type);
trga_status refuse_type(const json_t *component, const char *what, const char *known);

/* Refuses members that are not among `known`, which has a space before and after each. */
trga_status check_members(json_t *component, const char *what, const char *known);

/* A flag that is absent or null keeps the value that it has. */
trga_status read_flag(bool *flag, const json_t *component, const char *key);

/* Refuses an option unless it is absent, null, false, 0 or empty. */
trga_status require_unset(const json_t *component, const char *what, const char *key);

#endif
