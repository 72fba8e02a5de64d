#include "backends/cuda/shared.h"

#include <string.h>

typedef struct shared {
    struct shared *older;
    const shared_kind *kind;
    int64_t uses;
    void *key, *object;
} shared;

static void destroy(shared *entry) {
    if (entry->object != NULL) {
        entry->kind->destroy(entry->object);
    }
    memory_free(entry->object);
    memory_free(entry->key);
    memory_free(entry);
}

static trga_status make(shared *entry, cuda_stream *s, const void *key) {
    entry->key = memory_allocate(1, entry->kind->key_size);
    entry->object = entry->key != NULL ? memory_allocate(1, entry->kind->size) : NULL;
    if (entry->object == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    if (entry->kind->key_size > 0) {
        memcpy(entry->key, key, entry->kind->key_size);
    }
    return entry->kind->make(entry->object, entry->key, s);
}

trga_status shared_take(void **object, cuda_stream *s, const shared_kind *kind, const void *key) {
    *object = NULL;
    shared *entry = s->shared;
    while (entry != NULL &&
           (entry->kind != kind ||
            (kind->key_size > 0 && memcmp(entry->key, key, kind->key_size) != 0))) {
        entry = entry->older;
    }
    if (entry == NULL) {
        TRY(ALLOCATE(entry, 1));
        entry->kind = kind;
        trga_status status = make(entry, s, key);
        if (status != TRGA_OK) {
            destroy(entry);
            return status;
        }
        entry->older = s->shared;
        s->shared = entry;
    }
    entry->uses++;
    *object = entry->object;
    return TRGA_OK;
}

void shared_give_back(cuda_stream *s, void *object) {
    for (shared **link = &s->shared; *link != NULL; link = &(*link)->older) {
        shared *entry = *link;
        if (entry->object == object && --entry->uses == 0) {
            *link = entry->older;
            destroy(entry);
            return;
        }
    }
}

void shared_release_all(cuda_stream *s) {
    while (s->shared != NULL) {
        shared *entry = s->shared;
        s->shared = entry->older;
        destroy(entry);
    }
}
