#include "formats/byte_stream.h"

#include <zlib.h>

#include "base/file.h"
#include "base/memory.h"

enum { BUFFER_SIZE = 64 * 1024, GZIP_TRAILER = 8, DEFLATE_BEST_RATIO = 1032 };

struct byte_stream {
    int descriptor;
    uint64_t size, position; /* in the file */
    bool gzipped;
    bool between_members; /* a gzip file may be several, one after another */
    z_stream zlib;
    uint8_t input[BUFFER_SIZE];
    uint8_t skipped[BUFFER_SIZE];
};

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static trga_status read_plain(uint64_t *got, byte_stream *stream, void *data, uint64_t size) {
    *got = least(size, stream->size - stream->position);
    stream->position += *got;
    return data != NULL
               ? file_read_at(stream->descriptor, "the file", data, *got, stream->position - *got)
               : TRGA_OK;
}

trga_status byte_stream_create(byte_stream **created, int descriptor, uint64_t size) {
    uint8_t magic[2] = {0};
    *created = NULL;
    TRY(file_read_at(descriptor, "the file", magic, least(sizeof magic, size), 0));
    byte_stream *stream = NULL;
    TRY(ALLOCATE(stream, 1));
    stream->descriptor = descriptor;
    stream->size = size;
    stream->gzipped = magic[0] == 0x1F && magic[1] == 0x8B;
    if (stream->gzipped && inflateInit2(&stream->zlib, 16 + MAX_WBITS) != Z_OK) {
        memory_free(stream);
        return FAIL(TRGA_ERROR_MEMORY, "out of memory: cannot start to decompress");
    }
    *created = stream;
    return TRGA_OK;
}

void byte_stream_free(byte_stream *stream) {
    if (stream != NULL && stream->gzipped) {
        (void)inflateEnd(&stream->zlib);
    }
    memory_free(stream);
}

static trga_status refill(byte_stream *stream) {
    uint64_t got = 0;
    if (stream->zlib.avail_in == 0) {
        TRY(read_plain(&got, stream, stream->input, BUFFER_SIZE));
        stream->zlib.next_in = stream->input;
        stream->zlib.avail_in = (uInt)got;
    }
    return TRGA_OK;
}

static trga_status read_gzipped(uint64_t *got, byte_stream *stream, uint8_t *data, uint64_t size) {
    z_stream *z = &stream->zlib;
    for (*got = 0; *got < size;) {
        TRY(refill(stream));
        if (stream->between_members && z->avail_in == 0) {
            break;
        }
        if (stream->between_members) {
            (void)inflateReset(z);
        }
        uInt room = (uInt)least(size - *got, data != NULL ? 1U << 30 : BUFFER_SIZE);
        z->next_out = data != NULL ? data + *got : stream->skipped;
        z->avail_out = room;
        int result = inflate(z, Z_NO_FLUSH);
        *got += room - z->avail_out;
        stream->between_members = result == Z_STREAM_END;
        if (result == Z_BUF_ERROR) {
            return FAIL(TRGA_ERROR_INVALID,
                        "it is truncated: its gzip data ends early; copy or download it again");
        }
        if (result != Z_OK && result != Z_STREAM_END) {
            return FAIL(TRGA_ERROR_INVALID,
                        "its gzip data is corrupt (%s); copy or download it again",
                        z->msg != NULL ? z->msg : zError(result));
        }
    }
    return TRGA_OK;
}

trga_status byte_stream_read(uint64_t *got, byte_stream *stream, void *data, uint64_t size) {
    return stream->gzipped ? read_gzipped(got, stream, data, size)
                           : read_plain(got, stream, data, size);
}

/* A gzip member ends with its length modulo 2^32, little-endian. */
static bool trailer_agrees(const byte_stream *stream, uint64_t length) {
    uint8_t last[4];
    return stream->size >= GZIP_TRAILER && length / DEFLATE_BEST_RATIO <= stream->size &&
           file_read_at(stream->descriptor, "the file", last, 4, stream->size - 4) == TRGA_OK &&
           ((uint32_t)(last[0] | last[1] << 8 | last[2] << 16) | (uint32_t)last[3] << 24) ==
               (uint32_t)length;
}

trga_status byte_stream_measure(uint64_t *length, const byte_stream *stream, uint64_t claimed) {
    if (stream->gzipped && trailer_agrees(stream, claimed)) {
        *length = claimed;
        return TRGA_OK;
    }
    byte_stream *again = NULL;
    TRY(byte_stream_create(&again, stream->descriptor, stream->size));
    trga_status status = byte_stream_read(length, again, NULL, claimed + 1);
    byte_stream_free(again);
    return status;
}
