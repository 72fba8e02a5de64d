#include "formats/zip_directory.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "formats/file_cursor.h"
#include "formats/weights.h"

/* The fixed sizes of the records. */
enum { LOCAL = 30, CENTRAL = 46, END = 22, LOCATOR_64 = 20, END_64 = 56 };

static uint64_t field(const uint8_t *record, size_t offset, size_t size) {
    uint64_t number = 0;
    memcpy(&number, record + offset, size);
    return number;
}

static trga_status broken(void) {
    return FAIL(TRGA_ERROR_INVALID, "it is a zip archive, as torch.save writes, but truncated or "
                                    "damaged; save or fetch it again");
}

static trga_status read_record(uint8_t *record, size_t size, const char *signature, file_cursor *in,
                               uint64_t offset) {
    if (offset > in->end || size > in->end - offset) {
        return broken();
    }
    in->at = offset;
    TRY(cursor_read(in, record, size));
    return memcmp(record, signature, 4) == 0 ? TRGA_OK : broken();
}

/* The last record may be followed by a comment of up to 65,535 bytes. */
static trga_status find_end(uint64_t *offset, arena *memory, file_cursor *in) {
    int64_t size = min_i64((int64_t)in->end, END + UINT16_MAX);
    uint8_t *tail = arena_allocate(memory, (size_t)size, 1);
    in->at = in->end - (uint64_t)size;
    TRY(tail != NULL ? cursor_read(in, tail, (size_t)size) : TRGA_ERROR_MEMORY);
    for (int64_t at = size - END; at >= 0; at--) {
        if (memcmp(tail + at, "PK\5\6", 4) == 0) {
            *offset = in->end - (uint64_t)(size - at);
            return TRGA_OK;
        }
    }
    return broken();
}

/* Narrows the cursor from the file to its central directory. */
static trga_status find_directory(file_cursor *in, arena *memory) {
    uint8_t record[END_64];
    uint64_t end = 0;
    TRY(find_end(&end, memory, in));
    TRY(read_record(record, END, "PK\5\6", in, end));
    uint64_t size = field(record, 12, 4);
    uint64_t begin = field(record, 16, 4);
    if (read_record(record, LOCATOR_64, "PK\6\7", in, end - LOCATOR_64) == TRGA_OK) {
        TRY(read_record(record, END_64, "PK\6\6", in, field(record, 8, 8)));
        size = field(record, 40, 8);
        begin = field(record, 48, 8);
    }
    if (begin > end || size > end - begin) {
        return broken();
    }
    if (size > ZIP_MAX_DIRECTORY) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its list of members has %s, over the limit of %s; save the state dict alone",
                    text_bytes(size).chars, text_bytes(ZIP_MAX_DIRECTORY).chars);
    }
    in->at = begin;
    in->end = begin + size;
    return TRGA_OK;
}

enum { FULL_SIZE, STORED_SIZE, HEADER_OFFSET, EXTENT_COUNT };

/* Those that did not fit in 32 bits are in the extra field of type 1, in this order. */
static trga_status widen(uint64_t *extents, file_cursor *in, uint64_t extra_size) {
    for (uint64_t end = in->at + extra_size; in->at + 4 <= end;) {
        uint64_t type = 0;
        uint64_t size = 0;
        TRY(cursor_number(in, &type, 2));
        TRY(cursor_number(in, &size, 2));
        for (int i = 0; type == 1 && i < EXTENT_COUNT && size >= 8; i++) {
            if (extents[i] == UINT32_MAX) {
                TRY(cursor_number(in, &extents[i], 8));
                size -= 8;
            }
        }
        TRY(cursor_skip(in, size));
    }
    return TRGA_OK;
}

static trga_status read_member(zip_member *member, arena *memory, file_cursor *directory,
                               file_cursor *file) {
    uint8_t record[CENTRAL];
    TRY(read_record(record, CENTRAL, "PK\1\2", directory, directory->at));
    uint64_t name_size = field(record, 28, 2);
    uint64_t extra_size = field(record, 30, 2);
    uint64_t next = directory->at + name_size + extra_size + field(record, 32, 2);
    if (next > directory->end) {
        return broken();
    }
    uint64_t extents[] = {field(record, 24, 4), field(record, 20, 4), field(record, 42, 4)};
    char *name = arena_allocate(memory, name_size + 1, 1);
    TRY(name != NULL ? cursor_read(directory, name, name_size) : TRGA_ERROR_MEMORY);
    TRY(widen(extents, directory, extra_size));
    directory->at = next;
    member->name = name;
    member->is_plain = field(record, 10, 2) == 0 && (field(record, 8, 2) & 1) == 0;

    TRY(read_record(record, LOCAL, "PK\3\4", file, extents[HEADER_OFFSET]));
    TRY(cursor_skip(file, field(record, 26, 2) + field(record, 28, 2)));
    member->begin = file->at;
    TRY(cursor_skip(file, extents[STORED_SIZE]));
    member->end = file->at;
    return TRGA_OK;
}

trga_status zip_directory_read(zip_directory *directory, arena *memory, int descriptor,
                               uint64_t size) {
    file_cursor file = {descriptor, .end = size};
    file_cursor entries = file;
    *directory = (zip_directory){.count = 0};
    TRY(find_directory(&entries, memory));
    while (entries.at < entries.end) {
        zip_member *member = ARENA_APPEND(memory, directory->members, directory->count);
        TRY(member != NULL ? read_member(member, memory, &entries, &file) : TRGA_ERROR_MEMORY);
    }
    return TRGA_OK;
}
