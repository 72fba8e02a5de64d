#include "formats/text_file.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/utf8.h"

/* Takes one character, or returns NO_CHARACTER. */
typedef uint32_t (*decoder)(byte_cursor *in);

enum { BYTE_ORDER_MARK = 0xFEFF, DOS_END_OF_FILE = 0x1A };

static uint32_t next_unit(byte_cursor *in, int high_byte) {
    if (in->end - in->at < 2) {
        return NO_CHARACTER;
    }
    uint32_t unit = (uint32_t)in->at[high_byte] << 8 | in->at[1 - high_byte];
    in->at += 2;
    return unit;
}

static uint32_t next_utf16(byte_cursor *in, int high_byte) {
    uint32_t first = next_unit(in, high_byte);
    if (!is_surrogate(first)) {
        return first;
    }
    uint32_t second = next_unit(in, high_byte);
    bool is_pair = first < 0xDC00 && second >= 0xDC00 && is_surrogate(second);
    return is_pair ? 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF)) : NO_CHARACTER;
}

static uint32_t next_utf16_little(byte_cursor *in) {
    return next_utf16(in, 1);
}

static uint32_t next_utf16_big(byte_cursor *in) {
    return next_utf16(in, 0);
}

/* It is Latin-1 but for 0x80 to 0x9F, of which five have no meaning. */
static uint32_t next_windows_1252(byte_cursor *in) {
    static const uint16_t differences[32] = {
        0x20AC, 0,      0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
        0x2039, 0x0152, 0,      0x017D, 0,      0,      0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0,      0x017E, 0x0178};
    uint32_t c = *in->at++;
    return c >= 0x80 && c < 0xA0 ? differences[c - 0x80] : c;
}

static bool starts_with(byte_cursor in, const char *mark) {
    return (size_t)(in.end - in.at) >= strlen(mark) && memcmp(in.at, mark, strlen(mark)) == 0;
}

/* Without a mark, UTF-16 shows in the zero halves of its ASCII characters, line ends included. */
static decoder sniff(byte_cursor in) {
    size_t zeros[2] = {0, 0};
    for (const uint8_t *at = in.at; at < in.end; at++) {
        zeros[(at - in.at) % 2] += *at == 0;
    }
    bool is_mostly_zeros = zeros[0] + zeros[1] > (size_t)(in.end - in.at) / 16;
    if (starts_with(in, "\xFF\xFE") || starts_with(in, "\xFE\xFF")) {
        return in.at[0] == 0xFF ? next_utf16_little : next_utf16_big;
    }
    if (is_mostly_zeros) {
        return zeros[1] > zeros[0] ? next_utf16_little : next_utf16_big;
    }
    bool has_wide_character = false;
    while (in.at < in.end) {
        uint32_t c = utf8_next(&in);
        if (c == NO_CHARACTER) { /* after real UTF-8, that is damage and not another encoding */
            return has_wide_character ? utf8_next : next_windows_1252;
        }
        has_wide_character |= c >= 0x80;
    }
    return utf8_next;
}

/* Any number of returns before a line feed are part of it; others each end a line. */
static trga_status decode(char *out, byte_cursor in, const char *path) {
    decoder next = sniff(in);
    size_t line = 1;
    size_t returns = 0;
    while (in.at < in.end) {
        uint32_t c = next(&in);
        if (c == BYTE_ORDER_MARK || (c == DOS_END_OF_FILE && in.at == in.end)) {
            continue;
        }
        if (c == NO_CHARACTER || (c < ' ' && c != '\t' && c != '\n' && c != '\r')) {
            return FAIL(TRGA_ERROR_INVALID, "%s: line %zu is not text; save the file as UTF-8",
                        path, line);
        }
        if (c == '\n') {
            out -= returns;
            line -= returns;
        }
        returns = c == '\r' ? returns + 1 : 0;
        line += c == '\r' || c == '\n';
        out = utf8_put(out, c == '\r' ? '\n' : c);
    }
    *out = '\0';
    return TRGA_OK;
}

trga_status text_file_read(char **text, const char *path, size_t limit) {
    char *bytes = NULL;
    size_t size = 0;
    *text = NULL;
    TRY(file_read(&bytes, &size, path, limit));
    trga_status status = ALLOCATE(*text, 3 * size + 1); /* the euro sign grows the most */
    if (status == TRGA_OK) {
        status = decode(*text, (byte_cursor){(uint8_t *)bytes, (uint8_t *)bytes + size}, path);
    }
    memory_free(bytes);
    if (status != TRGA_OK) {
        memory_free(*text);
        *text = NULL;
    }
    return status;
}
