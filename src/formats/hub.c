#include "formats/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "formats/download.h"
#include "formats/http.h"
#include "formats/hub_config.h"
#include "formats/hub_settings.h"
#include "formats/shards.h"
#include "formats/tokenizer_files.h"

#define PREFIX "hf:"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum { COMMIT_DIGITS = 40, LOCK_PATIENCE_SECONDS = 600 };

/* In order of preference. */
static const char *const weight_files[] = {"model.safetensors", "model.safetensors.index.json",
                                           "pytorch_model.bin", "pytorch_model.bin.index.json"};

typedef struct repository {
    hub_settings settings;
    short_text owner, name, revision;
    file_path folder;
    short_text commit; /* empty until it is known */
    bool has_fallback; /* an earlier download, which is better than waiting for a second try */
    bool wants_weights;
    bool only_previews; /* stop at the config, before a first download of the weights */
} repository;

bool is_hub_name(const char *name) {
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0;
}

bool hub_find_weights(file_path *path, const char *folder) {
    for (int i = 0; i < COUNT_OF(weight_files); i++) {
        *path = path_join(folder, weight_files[i]);
        if (path_exists(path->chars)) {
            return true;
        }
    }
    return false;
}

/* ---- Names, each of which becomes part of a URL and of a path ------------------------------- */

static bool is_word(const char *text) {
    return text[0] != '\0' && text[0] != '.' && text[strspn(text, WORD_CHARACTERS)] == '\0';
}

static bool is_hash(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Takes `mark` and the word after it, if both are there. */
static bool take_word(short_text *word, const char **at, char mark) {
    size_t length = **at == mark ? strspn(*at + 1, WORD_CHARACTERS) : 0;
    if (length == 0 || length >= sizeof word->chars) {
        return false;
    }
    *word = (short_text){""};
    memcpy(word->chars, *at + 1, length);
    *at += 1 + length;
    return is_word(word->chars);
}

static trga_status parse_name(repository *r, const char *name) {
    const char *at = name + strlen(PREFIX) - 1;
    r->revision = (short_text){"main"};
    if (!take_word(&r->owner, &at, ':') || !take_word(&r->name, &at, '/') ||
        (*at == '@' && !take_word(&r->revision, &at, '@')) || *at != '\0') {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is not a name on the Hub; write hf:OWNER/NAME or hf:OWNER/NAME@REVISION");
    }
    return TRGA_OK;
}

static file_path snapshot_path(const repository *r, const char *commit) {
    return path_format("%s/snapshots/%s", r->folder.chars, commit);
}

static file_path ref_path(const repository *r) {
    return path_format("%s/refs/%s", r->folder.chars, r->revision.chars);
}

static file_path url_of(const repository *r, const char *file) {
    const char *revision = r->commit.chars[0] != '\0' ? r->commit.chars : r->revision.chars;
    return path_join(
        r->settings.endpoint.chars,
        path_format("%s/%s/resolve/%s/%s", r->owner.chars, r->name.chars, revision, file).chars);
}

static const char *token_of(const repository *r) {
    return r->settings.token[0] != '\0' ? r->settings.token : NULL;
}

/* ---- Asking about a file -------------------------------------------------------------------- */

typedef struct remote_file {
    bool exists;
    short_text hash;
    uint64_t size;
} remote_file;

/* The Hub describes a large file in the redirect to where it is stored. */
static short_text linked_header(const http_reply *reply, const char *linked, const char *plain) {
    short_text text = http_header(reply, linked);
    return text.chars[0] != '\0' ? text : http_header(reply, plain);
}

static trga_status describe(remote_file *file, repository *r, const http_reply *reply,
                            const char *url) {
    short_text tag = linked_header(reply, "X-Linked-Etag", "ETag");
    short_text size = linked_header(reply, "X-Linked-Size", "Content-Length");
    const char *hash = tag.chars + (strncmp(tag.chars, "W/", 2) == 0 ? 2 : 0);
    hash += *hash == '"';
    char *end = NULL;
    *file = (remote_file){.exists = true, .size = strtoull(size.chars, &end, 10)};
    text_append(file->hash.chars, sizeof file->hash.chars, "%.*s", (int)strcspn(hash, "\""), hash);
    if (r->commit.chars[0] == '\0') {
        r->commit = http_header(reply, "X-Repo-Commit");
    }
    if (!is_hash(r->commit.chars, COMMIT_DIGITS) || !is_word(file->hash.chars) ||
        end == size.chars || *end != '\0' || file->size > INT64_MAX) {
        return FAIL(TRGA_ERROR_IO,
                    "%s did not answer as the Hub does, with a commit, a hash and a size; check "
                    "HF_ENDPOINT and the proxy",
                    url_without_password(url).chars);
    }
    return TRGA_OK;
}

static trga_status advise(const repository *r, const http_reply *reply) {
    const char *advice = "check the network, the proxy and HF_ENDPOINT";
    if (reply->status == 404) {
        advice = "check the model's name and revision";
    } else if (reply->status == 401 || reply->status == 403) {
        advice = token_of(r) != NULL
                     ? "check the name, and that your token gives access to the model"
                     : "check the name, or set HF_TOKEN if the model is private or gated";
    }
    return FAIL(TRGA_ERROR_IO, "%s; %s", trga_error_message(), advice);
}

/* The first answer also fixes the commit, so that all the files are of one. */
static trga_status look_up(remote_file *file, repository *r, const char *name) {
    file_path url = url_of(r, name);
    http_request request = {url.chars, token_of(r), r->settings.lookup_seconds,
                            .final_header = "X-Linked-Size"};
    http_reply reply;
    *file = (remote_file){.exists = false};
    for (int failures = 1; http_send(&reply, &request) != TRGA_OK; failures++) {
        short_text code = http_header(&reply, "X-Error-Code");
        if (reply.status == 404 &&
            (code.chars[0] == '\0' || strcmp(code.chars, "EntryNotFound") == 0)) {
            return TRGA_OK;
        }
        if (r->has_fallback || !http_try_again(&reply, failures, 0)) {
            return advise(r, &reply);
        }
    }
    return describe(file, r, &reply, url.chars);
}

/* ---- Fetching a file ------------------------------------------------------------------------ */

static int64_t size_of(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : -1;
}

/* A mirror may use tags that are neither hash, and then there is only the size to go by. */
static trga_status verify(const char *path, void *user) {
    const char *expected = ((const remote_file *)user)->hash.chars;
    if (!is_hash(expected, DIGEST_SHA256) && !is_hash(expected, DIGEST_GIT_BLOB)) {
        return TRGA_OK;
    }
    short_text actual;
    TRY(digest_file(&actual, (digest_kind)strlen(expected), path));
    if (strcmp(actual.chars, expected) != 0) {
        return FAIL(TRGA_ERROR_IO,
                    "what arrived does not have the checksum that the Hub gave; try again");
    }
    return TRGA_OK;
}

/* Waits for as long as the holder is seen to make progress. */
static trga_status wait_for_lock(int lock, const char *path, const char *partial) {
    if (file_try_lock(lock)) {
        return TRGA_OK;
    }
    log_line(TRGA_LOG_INFO, "waiting for another download, which holds %s", path);
    int64_t size = size_of(partial);
    double grew_at = system_seconds();
    while (!file_try_lock(lock)) {
        if (size_of(partial) != size) {
            size = size_of(partial);
            grew_at = system_seconds();
        } else if (system_seconds() - grew_at > LOCK_PATIENCE_SECONDS) {
            return FAIL(TRGA_ERROR_IO,
                        "%s is held by a download that has stalled; end that process", path);
        }
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    return TRGA_OK;
}

/* A file system without links gets the file itself. */
static trga_status link_blob(const char *blob, const char *path) {
    TRY(folder_make(path_folder(path).chars));
    (void)unlink(path); /* a link whose blob was deleted */
    bool made = symlink(path_format("../../blobs/%s", path_name(blob)).chars, path) == 0 ||
                errno == EEXIST || rename(blob, path) == 0;
    return made ? TRGA_OK : file_failure(path, "write");
}

static trga_status store(const repository *r, remote_file *file, const char *name,
                         const char *path) {
    file_path blob = path_format("%s/blobs/%s", r->folder.chars, file->hash.chars);
    file_path partial = path_format("%s.incomplete", blob.chars);
    file_path url = url_of(r, name);
    file_path lock_path = path_format("%s/.locks/%s/%s.lock", r->settings.cache.chars,
                                      path_name(r->folder.chars), file->hash.chars);
    TRY(folder_make(path_folder(lock_path.chars).chars));
    int lock = open(lock_path.chars, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) {
        return file_failure(lock_path.chars, "write");
    }
    trga_status status = wait_for_lock(lock, lock_path.chars, partial.chars);
    if (status == TRGA_OK && !path_exists(path) && size_of(blob.chars) != (int64_t)file->size) {
        status = download(&(download_request){
            url.chars, blob.chars, file->size, r->settings.download_seconds, .verify = verify,
            .user = file, .token = token_of(r), .partial = partial.chars});
    }
    if (status == TRGA_OK && !path_exists(path)) {
        status = link_blob(blob.chars, path);
    }
    file_close(lock);
    return status;
}

static bool in_snapshot(file_path *path, const repository *r, const char *name) {
    *path = path_join(snapshot_path(r, r->commit.chars).chars, name);
    return r->commit.chars[0] != '\0' && path_exists(path->chars);
}

/* Sets `found` to false if the model has no such file. */
static trga_status fetch_file(bool *found, file_path *path, repository *r, const char *name) {
    remote_file file = {.exists = true};
    if (!in_snapshot(path, r, name)) {
        TRY(look_up(&file, r, name));
    }
    *found = file.exists;
    return file.exists && !in_snapshot(path, r, name) ? store(r, &file, name, path->chars)
                                                      : TRGA_OK;
}

/* ---- Fetching a model ----------------------------------------------------------------------- */

static trga_status fetch_each_shard(repository *r, json_t *files) {
    const char *name = NULL;
    json_t *count = NULL;
    json_object_foreach(files, name, count) {
        bool found = false;
        file_path path;
        if (is_word(name)) {
            TRY(fetch_file(&found, &path, r, name));
        }
        if (!found) {
            return FAIL(TRGA_ERROR_INVALID,
                        "its index names \"%.200s\", which cannot be had; try another revision",
                        name);
        }
    }
    return TRGA_OK;
}

static trga_status fetch_shards(repository *r, const char *index_path) {
    shard_index index;
    trga_status status = shard_index_read(&index, index_path);
    if (status == TRGA_OK) {
        status = fetch_each_shard(r, index.files);
    }
    shard_index_release(&index);
    return status;
}

static trga_status fetch_weights(repository *r) {
    bool found = false;
    file_path path;
    for (int i = 0; i < COUNT_OF(weight_files); i++) {
        TRY(fetch_file(&found, &path, r, weight_files[i]));
        if (found) {
            return is_shard_index(path.chars) ? fetch_shards(r, path.chars) : TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_IO, "%s has no model of that name with a %s or %s; check the name",
                url_without_password(r->settings.endpoint.chars).chars, weight_files[0],
                weight_files[2]);
}

/* The files that alter a tokenizer come first, so that it is never in the cache without them. */
static trga_status fetch_tokenizer(bool *found, repository *r) {
    static const char *const side_files[] = {TOKENIZER_CONFIG_FILE, TOKENIZER_SPECIALS_FILE,
                                             TOKENIZER_ADDED_FILE};
    file_path path;
    for (int i = 0; i < COUNT_OF(side_files); i++) {
        TRY(fetch_file(found, &path, r, side_files[i]));
    }
    TRY(fetch_file(found, &path, r, TOKENIZER_FILE));
    if (!*found) {
        TRY(fetch_file(found, &path, r, TOKENIZER_WORDS_FILE));
    }
    if (*found) {
        return TRGA_OK;
    }
    TRY(fetch_file(found, &path, r, TOKENIZER_VOCABULARY_FILE));
    return *found ? fetch_file(found, &path, r, TOKENIZER_MERGES_FILE) : TRGA_OK;
}

static bool is_of_transformers(const char *config_path) {
    json_t *config = NULL;
    bool has_type = json_read_object(&config, config_path, HUB_CONFIG_MAX_BYTES) == TRGA_OK &&
                    json_object_get(config, "model_type") != NULL;
    json_decref(config);
    return has_type;
}

static trga_status fetch_files(repository *r) {
    bool found = false;
    file_path config;
    TRY(fetch_file(&found, &config, r, HUB_CONFIG_FILE));
    if (!r->wants_weights || (found && is_of_transformers(config.chars))) {
        TRY(fetch_tokenizer(&found, r));
    }
    if (r->wants_weights) {
        return fetch_weights(r);
    }
    return found ? TRGA_OK
                 : FAIL(TRGA_ERROR_IO,
                        "%s has no model of that name with a " TOKENIZER_FILES "; check the name",
                        url_without_password(r->settings.endpoint.chars).chars);
}

/* Empty if the revision has never been fetched. */
static short_text cached_commit(const repository *r) {
    short_text commit = {""};
    char *text = NULL;
    size_t size = 0;
    if (is_hash(r->revision.chars, COMMIT_DIGITS)) {
        return r->revision;
    }
    if (file_read(&text, &size, ref_path(r).chars, sizeof commit) == TRGA_OK) {
        text_append(commit.chars, sizeof commit.chars, "%.*s", COMMIT_DIGITS, text);
    }
    memory_free(text);
    return is_hash(commit.chars, COMMIT_DIGITS) ? commit : (short_text){""};
}

/* The ref moves last, so that an unfinished update leaves the model before it in use. A
 * tokenizer alone does not move it away from weights. */
static trga_status update(repository *r, const char *cached) {
    if (is_hash(r->revision.chars, COMMIT_DIGITS)) {
        r->commit = r->revision;
    }
    TRY(fetch_files(r));
    file_path weights;
    if (strcmp(r->commit.chars, cached) == 0 ||
        (!r->wants_weights && hub_find_weights(&weights, snapshot_path(r, cached).chars))) {
        return TRGA_OK;
    }
    file_path ref = ref_path(r);
    TRY(folder_make(path_folder(ref.chars).chars));
    return file_write(ref.chars, r->commit.chars, COMMIT_DIGITS);
}

static trga_status preview(file_path *config, repository *r) {
    bool found = false;
    TRY(r->has_fallback || r->settings.offline ? TRGA_OK
                                               : fetch_file(&found, config, r, HUB_CONFIG_FILE));
    *config = found ? *config : (file_path){""};
    return TRGA_OK;
}

static trga_status fetch(file_path *folder, repository *r, const char *name) {
    TRY(parse_name(r, name));
    TRY(hub_settings_read(&r->settings));
    r->folder =
        path_format("%s/models--%s--%s", r->settings.cache.chars, r->owner.chars, r->name.chars);
    short_text cached = cached_commit(r);
    file_path weights;
    *folder = snapshot_path(r, cached.chars);
    r->has_fallback =
        cached.chars[0] != '\0' && (r->wants_weights ? hub_find_weights(&weights, folder->chars)
                                                     : folder_has_tokenizer(folder->chars));
    if (r->only_previews) {
        return preview(folder, r);
    }
    if (r->settings.offline) {
        return r->has_fallback
                   ? TRGA_OK
                   : FAIL(TRGA_ERROR_IO,
                          "it is not in %s, and HF_HUB_OFFLINE is set; unset that to download it",
                          r->settings.cache.chars);
    }
    trga_status status = update(r, cached.chars);
    if (status == TRGA_OK) {
        *folder = snapshot_path(r, r->commit.chars);
    } else if (status == TRGA_ERROR_IO && r->has_fallback) {
        log_line(TRGA_LOG_WARNING, "%s: using the copy in the cache: %s", name,
                 trga_error_message());
        return TRGA_OK;
    }
    return status;
}

static trga_status fetch_named(file_path *folder, const char *name, repository r) {
    trga_status status = fetch(folder, &r, name);
    if (status != TRGA_OK) {
        error_prefix("%.300s", name);
    }
    return status;
}

trga_status hub_fetch(file_path *folder, const char *name) {
    return fetch_named(folder, name, (repository){.wants_weights = true});
}

trga_status hub_fetch_tokenizer(file_path *folder, const char *name) {
    return fetch_named(folder, name, (repository){.wants_weights = false});
}

trga_status hub_preview(file_path *config, const char *name) {
    return fetch_named(config, name, (repository){.wants_weights = true, .only_previews = true});
}
