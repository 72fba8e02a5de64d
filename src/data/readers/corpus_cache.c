/* A cached corpus is its ids as I32 and a trailer, in this machine's byte order. Its name is a hash
 * of all that decides the ids, so it is never stale, and processes that race write the same bytes.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/text.h"
#include "data/readers/corpus.h"
#include "formats/json_lines.h"

/* Raise it when the layout, or the ids that the same files and tokenizer give, may change. */
enum { CACHE_VERSION = 1 };
enum { CHUNK_BYTES = 1 << 20, SLOW_BYTES = 32 << 20, ABANDONED_SECONDS = 3600 };
enum { UNUSED_SECONDS = 30 * 24 * 3600 };

typedef struct trailer {
    XXH128_hash_t key;
    uint64_t skipped, count, hash;
} trailer;

typedef struct caching {
    const corpus *corpus;
    XXH3_state_t *hasher;
    char *chunk;
    uint64_t text_bytes;
    trailer end;

    int descriptor; /* of the file being written */
    const char *path;
    bool has_failed_to_write;
} caching;

static trga_status hash_range(caching *c, int descriptor, const char *path, uint64_t size) {
    for (uint64_t at = 0; at < size; at += CHUNK_BYTES) {
        size_t length = size - at < CHUNK_BYTES ? (size_t)(size - at) : CHUNK_BYTES;
        TRY(file_read_at(descriptor, path, c->chunk, length, at));
        XXH3_64bits_update(c->hasher, c->chunk, length);
    }
    return TRGA_OK;
}

static trga_status hash_file(caching *c, const corpus_file *file) {
    int descriptor = -1;
    uint64_t size = 0;
    TRY(file_open(&descriptor, &size, file->path));
    const char *column = file->column != NULL ? file->column : "";
    const uint64_t facts[] = {size, file->column != NULL, json_lines_recognizes(file->path)};
    XXH3_64bits_update(c->hasher, facts, sizeof facts);
    XXH3_64bits_update(c->hasher, column, strlen(column) + 1);
    trga_status status = hash_range(c, descriptor, file->path, size);
    file_close(descriptor);
    c->text_bytes += size;
    return status;
}

static trga_status find_key(caching *c) {
    const uint64_t facts[] = {CACHE_VERSION, tokenizer_hash(c->corpus->tokenizer),
                              c->corpus->skip_bad};
    XXH3_64bits_reset(c->hasher);
    XXH3_64bits_update(c->hasher, facts, sizeof facts);
    for (int i = 0; i < c->corpus->file_count; i++) {
        TRY(hash_file(c, &c->corpus->files[i]));
    }
    c->end.key = XXH3_128bits_digest(c->hasher);
    return TRGA_OK;
}

/* ---- Reading -------------------------------------------------------------------------------- */

static size_t file_bytes(uint64_t count) {
    return (size_t)count * sizeof(int32_t) + sizeof(trailer);
}

static trga_status map_ids(token_map *map, const caching *c, int descriptor, const char *path) {
    void *ids = mmap(NULL, file_bytes(c->end.count), PROT_READ, MAP_SHARED, descriptor, 0);
    if (ids == MAP_FAILED) {
        return file_failure(path, "map");
    }
    *map = (token_map){ids, (int64_t)c->end.count, c->end.hash};
    return TRGA_OK;
}

void corpus_unmap(token_map *map) {
    if (map->ids != NULL) {
        (void)munmap((void *)map->ids, file_bytes((uint64_t)map->count));
    }
}

static bool is_whole(caching *c, int descriptor, const char *path, uint64_t size) {
    trailer end;
    XXH3_64bits_reset(c->hasher);
    if (size < sizeof end ||
        file_read_at(descriptor, path, &end, sizeof end, size - sizeof end) != TRGA_OK ||
        !XXH128_isEqual(end.key, c->end.key) || end.count > size || file_bytes(end.count) != size ||
        hash_range(c, descriptor, path, size - sizeof end) != TRGA_OK ||
        XXH3_64bits_digest(c->hasher) != end.hash) {
        return false;
    }
    c->end = end;
    return true;
}

/* Leaves the map empty if the file is absent or damaged. */
static trga_status map_cached(token_map *map, caching *c, const char *path) {
    int descriptor = -1;
    uint64_t size = 0;
    if (file_open(&descriptor, &size, path) != TRGA_OK) {
        return TRGA_OK;
    }
    trga_status status = TRGA_OK;
    if (!is_whole(c, descriptor, path, size)) {
        log_line(TRGA_LOG_WARNING, "%s is damaged, and will be replaced", path);
    } else {
        (void)futimens(descriptor, NULL); /* a file's time is that of its last use */
        status = map_ids(map, c, descriptor, path);
    }
    file_close(descriptor);
    return status;
}

/* ---- Writing -------------------------------------------------------------------------------- */

static trga_status write_bytes(caching *c, const void *data, size_t size) {
    trga_status status = file_write_all(c->descriptor, c->path, data, size);
    c->has_failed_to_write = status != TRGA_OK;
    return status;
}

static trga_status write_ids(const int32_t *ids, size_t count, void *user) {
    caching *c = user;
    c->end.count += count;
    XXH3_64bits_update(c->hasher, ids, count * sizeof *ids);
    return write_bytes(c, ids, count * sizeof *ids);
}

static trga_status write_corpus(caching *c, int descriptor, const char *path) {
    if (c->text_bytes >= SLOW_BYTES) {
        log_line(TRGA_LOG_INFO, "%s: tokenizing %s into %s", c->corpus->name,
                 text_bytes(c->text_bytes).chars, path);
    }
    c->descriptor = descriptor;
    c->path = path;
    c->has_failed_to_write = false;
    c->end.count = 0;
    XXH3_64bits_reset(c->hasher);
    TRY(corpus_tokenize(&c->end.skipped, c->corpus, write_ids, c));
    c->end.hash = XXH3_64bits_digest(c->hasher);
    return write_bytes(c, &c->end, sizeof c->end);
}

/* Sets `has_failed_to_write` if the cache is at fault, and not the corpus. */
static trga_status map_through_cache(token_map *map, caching *c) {
    file_path folder;
    c->has_failed_to_write = true;
    TRY(path_in_cache(&folder, "tokens"));
    file_path path = path_format("%s/%016" PRIx64 "%016" PRIx64, folder.chars,
                                 (uint64_t)c->end.key.high64, (uint64_t)c->end.key.low64);
    TRY(map_cached(map, c, path.chars));
    if (map->ids != NULL) {
        if (c->end.skipped > 0) {
            log_line(TRGA_LOG_WARNING, "%s: bad lines are left out (%" PRIu64 ")", c->corpus->name,
                     c->end.skipped);
        }
        return TRGA_OK;
    }
    TRY(folder_make(folder.chars));
    draft_remove_abandoned(folder.chars, ABANDONED_SECONDS);
    folder_remove_idle(folder.chars, "[0-9a-f]*", UNUSED_SECONDS);
    file_draft draft;
    TRY(draft_begin(&draft, path.chars));
    trga_status status = write_corpus(c, draft.descriptor, path.chars);
    c->has_failed_to_write |= status == TRGA_OK;
    TRY(draft_end(&draft, status));
    TRY(map_cached(map, c, path.chars));
    return map->ids != NULL ? TRGA_OK : FAIL(TRGA_ERROR_IO, "%s: cannot read it back", path.chars);
}

/* The file has no name, so it ends with the map. */
static trga_status map_through_temporary(token_map *map, caching *c) {
    const char *folder = getenv("TMPDIR");
    file_path path =
        path_join(folder != NULL && folder[0] != '\0' ? folder : "/tmp", "triga-tokens-XXXXXX");
    int descriptor = mkstemp(path.chars);
    if (descriptor < 0) {
        return file_failure(path.chars, "create");
    }
    (void)unlink(path.chars);
    trga_status status = write_corpus(c, descriptor, path.chars);
    if (status == TRGA_OK) {
        status = map_ids(map, c, descriptor, path.chars);
    }
    file_close(descriptor);
    return status;
}

static trga_status map_somehow(token_map *map, caching *c) {
    TRY(c->hasher != NULL ? ALLOCATE(c->chunk, CHUNK_BYTES)
                          : FAIL(TRGA_ERROR_MEMORY, "out of memory"));
    TRY(find_key(c));
    trga_status status = map_through_cache(map, c);
    if (status == TRGA_OK || !c->has_failed_to_write) {
        return status;
    }
    log_line(TRGA_LOG_WARNING,
             "the tokens of %s go in a temporary file, and will be made anew for each run; "
             "XDG_CACHE_HOME moves the cache (%s)",
             c->corpus->name, trga_error_message());
    return map_through_temporary(map, c);
}

trga_status corpus_map(token_map *map, const corpus *c) {
    *map = (token_map){.ids = NULL};
    caching work = {.corpus = c, .hasher = XXH3_createState()};
    trga_status status = map_somehow(map, &work);
    XXH3_freeState(work.hasher);
    memory_free(work.chunk);
    return status;
}
