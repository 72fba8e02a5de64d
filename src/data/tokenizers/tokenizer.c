/* A tokenizer's life: opening, sharing and freeing it. */
#include <string.h>

#include "data/tokenizers/parts.h"
#include "formats/hub.h"
#include "formats/tokenizer_files.h"
#include "triga/model.h"

static trga_status fill(trga_tokenizer *t, const char *document) {
    t->document = (span){arena_copy_string(&t->memory, document), strlen(document)};
    if (t->document.chars == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    json_t *json = NULL;
    TRY(json_parse(&json, JSON_OBJECT, document, t->document.length, "the tokenizer"));
    trga_status status = tokenizer_load(t, json);
    json_decref(json);
    return status;
}

/* From a document as formats/tokenizer_files.h gives it, which is copied. */
static trga_status tokenizer_from_document(trga_tokenizer **tokenizer, const char *document) {
    TRY(ALLOCATE(*tokenizer, 1));
    atomic_init(&(*tokenizer)->references, 1);
    trga_status status = fill(*tokenizer, document);
    if (status != TRGA_OK) {
        trga_tokenizer_free(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

static trga_status read_source(char **document, const char *source) {
    if (is_builtin_tokenizer(source)) {
        return tokenizer_builtin_document(document, source);
    }
    file_path path = path_format("%s", source);
    if (is_hub_name(source)) {
        TRY(hub_fetch_tokenizer(&path, source));
    } else if (!path_exists(source)) {
        return FAIL(TRGA_ERROR_IO,
                    "%s: there is no such tokenizer; give a file, a folder, hf:OWNER/NAME, bytes "
                    "or bytes-bert",
                    source);
    }
    TRY(tokenizer_files_read(document, path.chars));
    return *document != NULL ? TRGA_OK
                             : FAIL(TRGA_ERROR_INVALID,
                                    "%s holds no tokenizer; it needs " TOKENIZER_FILES, source);
}

trga_status trga_tokenizer_open(trga_tokenizer **tokenizer, const char *source) {
    REQUIRE(tokenizer);
    *tokenizer = NULL;
    REQUIRE(source);
    char *document = NULL;
    TRY(read_source(&document, source));
    trga_status status = tokenizer_from_document(tokenizer, document);
    memory_free(document);
    if (status != TRGA_OK) {
        error_prefix("%s", source);
    }
    return status;
}

trga_status trga_model_tokenizer(trga_tokenizer **tokenizer, const trga_model *model) {
    REQUIRE(tokenizer);
    *tokenizer = NULL;
    REQUIRE(model);
    const char *document = trga_model_metadata(model, METADATA_TOKENIZER);
    trga_status status = document != NULL ? tokenizer_from_document(tokenizer, document) : TRGA_OK;
    if (status != TRGA_OK) {
        error_prefix("the model's tokenizer");
    }
    return status;
}

trga_tokenizer *tokenizer_retain(trga_tokenizer *tokenizer) {
    atomic_fetch_add(&tokenizer->references, 1);
    return tokenizer;
}

void trga_tokenizer_free(trga_tokenizer *tokenizer) {
    if (tokenizer == NULL || atomic_fetch_sub(&tokenizer->references, 1) > 1) {
        return;
    }
    if (tokenizer->scheme != NULL && tokenizer->scheme->release_state != NULL) {
        tokenizer->scheme->release_state(tokenizer->state);
    }
    tokenizer_scratch_free(tokenizer->scratch);
    token_list_release(&tokenizer->texts);
    memory_free(tokenizer->framed.values);
    memory_free(tokenizer->bytes.chars);
    memory_free(tokenizer->decoded.chars);
    arena_release(&tokenizer->memory);
    memory_free(tokenizer);
}

int64_t trga_tokenizer_size(const trga_tokenizer *tokenizer) {
    return tokenizer != NULL ? tokenizer->size : 0;
}

int64_t trga_tokenizer_end_of_text(const trga_tokenizer *tokenizer) {
    return tokenizer != NULL ? tokenizer_role_id(tokenizer, TOKEN_END_OF_TEXT) : NO_TOKEN;
}

const char *tokenizer_document(const trga_tokenizer *tokenizer) {
    return tokenizer->document.chars;
}

uint64_t tokenizer_hash(const trga_tokenizer *tokenizer) {
    return span_hash(tokenizer->document);
}

int32_t tokenizer_role_id(const trga_tokenizer *tokenizer, token_role role) {
    return tokenizer->roles[role];
}

bool tokenizer_is_special(const trga_tokenizer *tokenizer, int64_t id) {
    return id >= 0 && id < tokenizer->size && tokenizer->tokens[id].is_special;
}

const token_frame *tokenizer_frame(const trga_tokenizer *tokenizer, bool is_pair) {
    return &tokenizer->frames[is_pair];
}
