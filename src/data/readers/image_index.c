#include "data/readers/image_index.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/text.h"
#include "data/readers/folder_walk.h"
#include "formats/archive_file.h"
#include "formats/image.h"

enum { NAME_BLOCK = 1 << 16 };

typedef struct builder {
    image_index *index;
    int64_t capacity; /* of its entries */
    char *names;      /* room for more of them, packed closer than an arena would */
    size_t names_left;
    bool has_folders; /* with image files in them */
    int64_t other_formats;
    uint64_t unpacked; /* bytes */

    const char **archives; /* their paths below the root */
    int archive_count;
    const char *archive;  /* the one that is being read */
    const char *relative; /* its path below the root */
} builder;

data_split split_named(const char *word, size_t length) {
    static const struct {
        const char *word;
        data_split split;
    } words[] = {{"train", SPLIT_TRAIN}, {"training", SPLIT_TRAIN}, {"val", SPLIT_VAL},
                 {"valid", SPLIT_VAL},   {"validation", SPLIT_VAL}, {"test", SPLIT_TEST},
                 {"testing", SPLIT_TEST}};
    for (int i = 0; i < COUNT_OF(words); i++) {
        if (strlen(words[i].word) == length && strncasecmp(word, words[i].word, length) == 0) {
            return words[i].split;
        }
    }
    return SPLIT_NONE;
}

void warn_of_other_formats(const char *root, int64_t count) {
    if (count > 0) {
        log_line(TRGA_LOG_WARNING,
                 "%s: left out %" PRId64 " image%s in other formats; convert to JPEG or PNG", root,
                 count, count == 1 ? "" : "s");
    }
}

/* ---- Gathering ------------------------------------------------------------------------------ */

static bool is_wanted(builder *b, const char *name) {
    b->other_formats += path_ends_in(name, OTHER_IMAGE_ENDINGS);
    return path_ends_in(name, IMAGE_ENDINGS);
}

static trga_status add_entry(builder *b, image_entry entry, uint64_t size) {
    image_index *index = b->index;
    if (index->count == b->capacity) {
        image_entry *larger = NULL;
        b->capacity = 2 * b->capacity + 1024;
        TRY(ALLOCATE(larger, b->capacity));
        if (index->count > 0) {
            memcpy(larger, index->entries, (size_t)index->count * sizeof entry);
        }
        memory_free(index->entries);
        index->entries = larger;
    }
    size_t length = strlen(entry.name) + 1;
    if (length > b->names_left) {
        b->names = arena_allocate(&index->memory, NAME_BLOCK, 1);
        b->names_left = NAME_BLOCK;
        TRY(b->names != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    entry.name = memcpy(b->names, entry.name, length);
    b->names += length;
    b->names_left -= length;
    entry.size = size < UINT32_MAX ? (uint32_t)size : UINT32_MAX;
    index->entries[index->count++] = entry;
    return TRGA_OK;
}

/* The word of a name such as imagenet-train-0007.tar that is a split, or NULL. */
static const char *find_split_word(const char *name, int *length) {
    for (; *name != '\0'; name += *length > 0 ? *length : 1) {
        *length = (int)strcspn(name, "-_.0123456789");
        if (split_named(name, (size_t)*length) != SPLIT_NONE) {
            return name;
        }
    }
    return NULL;
}

static file_path member_name(const char *archive, const char *member) {
    const char *name = path_name(archive);
    int length = (int)strcspn(name, ".");
    const char *folder = strchr(member, '/') == NULL ? name : find_split_word(name, &length);
    return path_format("%.*s%.*s%s%s", (int)(name - archive), archive, folder != NULL ? length : 0,
                       folder != NULL ? folder : "", folder != NULL ? "/" : "", member);
}

static trga_status add_member(const archive_member *member, void *user) {
    builder *b = user;
    b->unpacked = add_saturating(b->unpacked, member->is_in_place ? 0 : member->size);
    if (b->unpacked > MOST_UNPACKED_BYTES) {
        return FAIL(TRGA_ERROR_INVALID,
                    "compressed archives are read into memory, and may unpack to %s in all; unpack "
                    "it, or decompress it to a plain .tar",
                    text_bytes(MOST_UNPACKED_BYTES).chars);
    }
    const char *name = member->name;
    while (name[0] == '/' || strncmp(name, "./", 2) == 0) {
        name++;
    }
    if (path_is_hidden(name) || !is_wanted(b, name)) {
        return TRGA_OK;
    }
    if (member->is_link) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is a link, and links in archives are never followed; make the archive with "
                    "tar --dereference --hard-dereference",
                    name);
    }
    file_path full = member_name(b->relative, name);
    image_entry entry = {full.chars, b->archive, .place.offset = member->offset};
    if (!member->is_in_place) {
        uint8_t *bytes = arena_allocate(&b->index->memory, member->size, 1);
        TRY(bytes != NULL ? archive_member_read(member, bytes, member->size) : TRGA_ERROR_MEMORY);
        entry.place.bytes = bytes;
        entry.is_held = true;
    }
    return add_entry(b, entry, member->size);
}

static trga_status add_archive(builder *b, const char *path, const char *relative) {
    b->archive = arena_copy_string(&b->index->memory, path);
    b->relative = relative;
    TRY(b->archive != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    trga_status status = archive_visit(path, ARCHIVE_KIND_TAR, add_member, b);
    if (status != TRGA_OK && status != TRGA_ERROR_IO) {
        error_prefix("%s", path);
    }
    return status;
}

static trga_status add_file(builder *b, const folder_walk *walk) {
    if (is_wanted(b, walk->relative)) {
        b->has_folders |= strchr(walk->relative, '/') != NULL;
        return add_entry(b, (image_entry){.name = walk->relative}, walk->size);
    }
    if (!path_ends_in(walk->relative, TAR_ENDINGS)) {
        return TRGA_OK;
    }
    const char **slot = ARENA_APPEND(&b->index->memory, b->archives, b->archive_count);
    TRY(slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    *slot = arena_copy_string(&b->index->memory, walk->relative);
    return *slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* An archive beside folders of images is most often the one that they were unpacked from. */
static trga_status add_folder(builder *b, const char *root) {
    folder_walk walk;
    trga_status status = walk_begin(&walk, root);
    for (bool found = true; status == TRGA_OK && found;) {
        status = walk_next(&found, &walk);
        if (status == TRGA_OK && found) {
            status = add_file(b, &walk);
        }
    }
    walk_end(&walk);
    TRY(status);
    if (b->has_folders && b->archive_count > 0) {
        log_line(TRGA_LOG_INFO,
                 "%s has folders of images, so its archives, such as %s, are not read", root,
                 b->archives[0]);
    }
    for (int i = 0; i < b->archive_count && !b->has_folders; i++) {
        TRY(add_archive(b, path_join(root, b->archives[i]).chars, b->archives[i]));
    }
    return TRGA_OK;
}

/* A slash sorts before every character, so that "cat/" precedes "cat-b/" as "cat" does "cat-b". */
static int rank_of(char c) {
    return c == '\0' ? 0 : c == '/' ? 1 : (unsigned char)c + 1;
}

/* Members of one name are told apart by what is the same in every process. */
static int by_name(const void *left, const void *right) {
    const image_entry *a = left;
    const image_entry *b = right;
    size_t i = 0;
    while (a->name[i] == b->name[i] && a->name[i] != '\0') {
        i++;
    }
    if (a->name[i] != b->name[i]) {
        return rank_of(a->name[i]) - rank_of(b->name[i]);
    }
    if (a->archive != b->archive) {
        return strcmp(a->archive, b->archive);
    }
    if (a->is_held != b->is_held || a->size != b->size) {
        return (a->is_held != b->is_held ? a->is_held : a->size > b->size) ? 1 : -1;
    }
    return a->is_held ? memcmp(a->place.bytes, b->place.bytes, a->size)
                      : (a->place.offset > b->place.offset) - (a->place.offset < b->place.offset);
}

static trga_status fill(image_index *index, const char *path) {
    builder b = {.index = index};
    index->root = arena_copy_string(&index->memory, path);
    TRY(index->root != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    TRY(path_is_folder(path) ? add_folder(&b, path) : add_archive(&b, path, path_name(path)));
    warn_of_other_formats(path, b.other_formats);
    if (index->count > 0) {
        qsort(index->entries, (size_t)index->count, sizeof *index->entries, by_name);
    }
    return TRGA_OK;
}

trga_status image_index_create(image_index **created, const char *path) {
    TRY(ALLOCATE(*created, 1));
    atomic_init(&(*created)->references, 1);
    trga_status status = fill(*created, path);
    if (status != TRGA_OK) {
        image_index_release(*created);
        *created = NULL;
    }
    return status;
}

void image_index_release(image_index *index) {
    if (index != NULL && atomic_fetch_sub(&index->references, 1) == 1) {
        memory_free(index->entries);
        arena_release(&index->memory);
        memory_free(index);
    }
}

/* ---- Reading -------------------------------------------------------------------------------- */

file_path image_entry_path(const image_index *index, const image_entry *entry) {
    return entry->archive != NULL ? path_format("%s: %s", entry->archive, entry->name)
                                  : path_join(index->root, entry->name);
}

/* An archive is opened for each read, since there may be more shards than descriptors. */
static trga_status read_member(char *bytes, const image_entry *entry) {
    if (entry->is_held) {
        memcpy(bytes, entry->place.bytes, entry->size);
        return TRGA_OK;
    }
    int descriptor = -1;
    uint64_t size = 0;
    TRY(file_open(&descriptor, &size, entry->archive));
    trga_status status =
        file_read_at(descriptor, entry->archive, bytes, entry->size, entry->place.offset);
    file_close(descriptor);
    return status;
}

trga_status image_entry_read(char **bytes, size_t *size, const image_index *index,
                             const image_entry *entry) {
    if (entry->archive == NULL) {
        return file_read(bytes, size, image_entry_path(index, entry).chars, IMAGE_LARGEST_FILE);
    }
    *bytes = NULL;
    *size = entry->size;
    if (*size > IMAGE_LARGEST_FILE) {
        return FAIL(TRGA_ERROR_INVALID, "%s is past an image file's limit of %s",
                    image_entry_path(index, entry).chars, text_bytes(IMAGE_LARGEST_FILE).chars);
    }
    TRY(ALLOCATE(*bytes, *size));
    trga_status status = read_member(*bytes, entry);
    if (status != TRGA_OK) {
        memory_free(*bytes);
        *bytes = NULL;
    }
    return status;
}
