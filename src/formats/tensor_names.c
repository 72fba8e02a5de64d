#include "formats/tensor_names.h"

#include <fnmatch.h>
#include <string.h>

#include "base/numbers.h"

static const naming families[] = {
    {
        .mark = "bert.embeddings.word_embeddings.weight",
        .trunk = "bert.",
        .buffers = {"bert.embeddings.position_ids", "bert.embeddings.token_type_ids"},
        .heads = {"bert.pooler.", "classifier.", "cls.predictions.", "cls.seq_relationship.",
                  "qa_outputs."},
        .ties = {{"cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"},
                 {"cls.predictions.decoder.bias", "cls.predictions.bias"}},
    },
    {
        .mark = "transformer.wte.weight",
        .trunk = "transformer.",
        .buffers = {"*.attn.bias", "*.attn.masked_bias"},
        .heads = {"multiple_choice_head."},
        .ties = {{"lm_head.weight", "transformer.wte.weight"},
                 {"lm_head.decoder.weight", "transformer.wte.weight"}},
    },
};

const naming *naming_of(const definition *d) {
    /* PyTorch's count of batches has no use with a momentum. */
    static const naming plain = {.buffers = {"num_batches_tracked", "*.num_batches_tracked"}};
    for (int i = 0; i < COUNT_OF(families); i++) {
        if (definition_find_parameter(d, families[i].mark) >= 0) {
            return &families[i];
        }
    }
    return &plain;
}

/* What follows `prefix`, or NULL. */
static const char *after(const char *prefix, const char *name) {
    return prefix != NULL && strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix)
                                                                        : NULL;
}

/* DistributedDataParallel and torch.compile each put a prefix on every name, in either order. */
static const char *unwrap(const naming *n, const char *name) {
    const char *const wrappers[] = {"module.", "_orig_mod.", n->trunk};
    for (int i = 0; i < COUNT_OF(wrappers); i++) {
        if (after(wrappers[i], name) != NULL) {
            return after(wrappers[i], name);
        }
    }
    return NULL;
}

/* Checkpoints that began in TensorFlow keep its words for a norm's parameters. */
static file_path modernize(const char *prefix, const char *name) {
    const char *dot = strrchr(name, '.');
    const char *last = dot != NULL ? dot + 1 : name;
    const char *word = strcmp(last, "gamma") == 0  ? "weight"
                       : strcmp(last, "beta") == 0 ? "bias"
                                                   : last;
    return path_format("%s%.*s%s", prefix, (int)(last - name), name, word);
}

file_path naming_translate(const naming *n, const definition *d, const char *stored) {
    const char *name = stored;
    while (definition_find_parameter(d, name) < 0 && unwrap(n, name) != NULL) {
        name = unwrap(n, name);
    }
    if (n->trunk == NULL || definition_find_parameter(d, name) >= 0) {
        return path_format("%s", name);
    }
    bool is_outside = naming_head(n, name) != NULL || naming_original(n, name) != NULL;
    return modernize(is_outside ? "" : n->trunk, name);
}

bool naming_is_buffer(const naming *n, const char *name) {
    for (const char *const *pattern = n->buffers; *pattern != NULL; pattern++) {
        if (fnmatch(*pattern, name, 0) == 0) {
            return true;
        }
    }
    return false;
}

const char *naming_head(const naming *n, const char *name) {
    for (const char *const *head = n->heads; *head != NULL; head++) {
        if (after(*head, name) != NULL) {
            return *head;
        }
    }
    return NULL;
}

const char *naming_original(const naming *n, const char *copy) {
    for (const struct tie *t = n->ties; t->copy != NULL; t++) {
        if (strcmp(t->copy, copy) == 0) {
            return t->original;
        }
    }
    return NULL;
}
