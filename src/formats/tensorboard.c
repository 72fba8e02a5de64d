/* A record is the message's length in 8 bytes, their checksum, the message, and its checksum. The
 * few fields of event.proto and summary.proto that scalars need are encoded by hand. */
#include "formats/tensorboard.h"

#include <string.h>

#include "base/file.h"

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES };

/* A field's number, times 8, plus its wire type. */
enum {
    EVENT_WALL_TIME = 1 * 8 + 1,
    EVENT_STEP = 2 * 8 + 0,
    EVENT_FILE_VERSION = 3 * 8 + 2,
    EVENT_SUMMARY = 5 * 8 + 2,
    SUMMARY_VALUE = 1 * 8 + 2,
    VALUE_TAG = 1 * 8 + 2,
    VALUE_SIMPLE = 2 * 8 + 5
};

/* CRC-32C, rotated and offset as TFRecord asks. */
static uint32_t masked_checksum(const uint8_t *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) {
            crc = (crc >> 1) ^ (0x82F63B78U & -(crc & 1));
        }
    }
    crc = ~crc;
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8U;
}

static void put_fixed(event_record *r, uint64_t bits, int size) {
    for (int i = 0; i < size; i++) {
        r->bytes[r->size++] = (uint8_t)(bits >> (8 * i));
    }
}

static void put_varint(event_record *r, uint64_t number) {
    for (; number >= 0x80; number >>= 7) {
        r->bytes[r->size++] = (uint8_t)(number | 0x80);
    }
    r->bytes[r->size++] = (uint8_t)number;
}

static void put_bytes(event_record *r, uint8_t field, const void *bytes, size_t size) {
    put_varint(r, field);
    put_varint(r, size);
    memcpy(r->bytes + r->size, bytes, size);
    r->size += size;
}

static event_record begin_event(double time) {
    event_record r = {.size = HEADER_BYTES};
    uint64_t bits = 0;
    memcpy(&bits, &time, sizeof bits);
    put_varint(&r, EVENT_WALL_TIME);
    put_fixed(&r, bits, sizeof bits);
    return r;
}

static void end_event(event_record *r) {
    size_t length = r->size - HEADER_BYTES;
    r->size = 0;
    put_fixed(r, length, LENGTH_BYTES);
    put_fixed(r, masked_checksum(r->bytes, LENGTH_BYTES), CHECKSUM_BYTES);
    r->size += length;
    put_fixed(r, masked_checksum(r->bytes + HEADER_BYTES, length), CHECKSUM_BYTES);
}

event_record events_version(double time) {
    static const char version[] = "brain.Event:2";
    event_record r = begin_event(time);
    put_bytes(&r, EVENT_FILE_VERSION, version, strlen(version));
    end_event(&r);
    return r;
}

event_record events_scalars(double time, int64_t step, const event_scalar *scalars, int count) {
    event_record summary = {.size = 0};
    for (const event_scalar *s = scalars; s < scalars + count; s++) {
        event_record value = {.size = 0};
        float number = (float)s->value;
        uint32_t bits = 0;
        memcpy(&bits, &number, sizeof bits);
        put_bytes(&value, VALUE_TAG, s->tag, strnlen(s->tag, LONGEST_EVENT_TAG));
        put_varint(&value, VALUE_SIMPLE);
        put_fixed(&value, bits, sizeof bits);
        put_bytes(&summary, SUMMARY_VALUE, value.bytes, value.size);
    }
    event_record r = begin_event(time);
    put_varint(&r, EVENT_STEP);
    put_varint(&r, (uint64_t)step);
    put_bytes(&r, EVENT_SUMMARY, summary.bytes, summary.size);
    end_event(&r);
    return r;
}

trga_status events_whole_size(uint64_t *whole, int descriptor, const char *path, uint64_t size) {
    for (*whole = 0; size - *whole >= HEADER_BYTES + CHECKSUM_BYTES;) {
        uint8_t header[LENGTH_BYTES];
        TRY(file_read_at(descriptor, path, header, sizeof header, *whole));
        uint64_t length = 0;
        for (int i = 0; i < LENGTH_BYTES; i++) {
            length |= (uint64_t)header[i] << (8 * i);
        }
        if (length == 0 || length > size - *whole - HEADER_BYTES - CHECKSUM_BYTES) {
            break;
        }
        *whole += HEADER_BYTES + length + CHECKSUM_BYTES;
    }
    return TRGA_OK;
}
