/* Making and editing a parsed tokenizer.json. */
#ifndef TRIGA_FORMATS_TOKENIZER_DOCUMENTS_H
#define TRIGA_FORMATS_TOKENIZER_DOCUMENTS_H

#include "formats/json.h"

typedef struct special_role {
    const char *key;      /* in tokenizer_config.json */
    const char *usual[3]; /* special tokens that have the role if no file says which does */
} special_role;

enum { SPECIAL_ROLE_COUNT = 7 };
extern const special_role special_roles[SPECIAL_ROLE_COUNT];

static inline bool is_given(const json_t *value) {
    return value != NULL && !json_is_null(value);
}

/* BERT's and GPT-2's pipelines, without special tokens. They take over their arguments. */
trga_status document_of_words(json_t **document, json_t *vocabulary);
trga_status document_of_merges(json_t **document, json_t *vocabulary, json_t *merges);

/* Whether it is "bytes-bert" rather than "bytes". */
trga_status document_of_bytes(json_t **document, bool is_for_bert);

/* A token, as transformers' files give it, is a string or an object with "content" and flags. This
 * is NULL for anything else. */
const char *token_content(const json_t *token);

/* Appends to the added tokens, unless it is among them. Without an `id` it has that of the
 * vocabulary, or the next that is free. */
trga_status document_add_token(json_t *document, const json_t *token, const json_t *id,
                               bool is_special);

/* Adds a special token and gives it a role. */
trga_status document_assign(json_t *document, const char *role, const json_t *token);

/* Adds those of the tokens in a list, which ends in NULL, that the vocabulary has. */
trga_status document_add_known(json_t *document, const char *const *contents);

/* The added token that has a role, or NULL. */
const json_t *document_role(const json_t *document, const char *role);

/* Puts the cls_token before the text and the sep_token after each. */
trga_status document_frame_as_bert(json_t *document);

#endif
