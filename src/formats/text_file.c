#include "formats/text_file.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "formats/byte_stream.h"

/* Takes one character, or returns NO_CHARACTER. */
typedef uint32_t (*decoder)(byte_cursor *in);

enum { BYTE_ORDER_MARK = 0xFEFF, DOS_END_OF_FILE = 0x1A, REPLACEMENT_CHARACTER = 0xFFFD };
enum { BUFFER_SIZE = 64 * 1024, LONGEST_CHARACTER = 4 };

#define END_OF_TEXT (NO_CHARACTER - 1)

struct text_stream {
    const char *path;
    int descriptor;
    uint64_t size;
    byte_stream *bytes; /* NULL once `in` holds all that is left */
    trga_status status; /* a failed read ends the text */
    byte_cursor in;
    decoder next; /* NULL while the text has been ASCII */
    text_mode mode;
    bool has_warned;

    uint32_t ahead;     /* the first character that is not yet in a line */
    int64_t blanks_due; /* lines that come before it */
    int64_t number;
    bool is_mid_line;
    size_t longest;
    char *line;
    uint8_t buffer[BUFFER_SIZE];
};

static uint32_t next_unit(byte_cursor *in, int high_byte) {
    if (in->end - in->at < 2) {
        in->at = in->end;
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
static decoder sniff_utf16(byte_cursor in) {
    if (starts_with(in, "\xFF\xFE") || starts_with(in, "\xFE\xFF")) {
        return in.at[0] == 0xFF ? next_utf16_little : next_utf16_big;
    }
    size_t zeros[2] = {0, 0};
    for (const uint8_t *at = in.at; at < in.end; at++) {
        zeros[(at - in.at) % 2] += *at == 0;
    }
    if (zeros[0] + zeros[1] > (size_t)(in.end - in.at) / 16) {
        return zeros[1] > zeros[0] ? next_utf16_little : next_utf16_big;
    }
    return NULL;
}

static void refill(text_stream *s) {
    size_t kept = (size_t)(s->in.end - s->in.at);
    memmove(s->buffer, s->in.at, kept);
    uint64_t got = 0;
    s->status = byte_stream_read(&got, s->bytes, s->buffer + kept, BUFFER_SIZE - kept);
    s->in = (byte_cursor){s->buffer, s->buffer + (s->status == TRGA_OK ? kept + got : 0)};
    if (s->status != TRGA_OK) {
        error_prefix("%s", s->path);
    }
    if (s->in.end < s->buffer + BUFFER_SIZE) {
        byte_stream_free(s->bytes);
        s->bytes = NULL;
    }
}

/* Whether the first character past ASCII is UTF-8 or, in prose, any other that is at hand. */
static bool shows_utf8(byte_cursor in, text_mode mode) {
    do {
        byte_cursor trial = in;
        if (*in.at++ >= 0x80 && utf8_next(&trial) != NO_CHARACTER) {
            return true;
        }
    } while (mode != TEXT_DATA && in.at < in.end);
    return false;
}

/* The first character past ASCII decides between UTF-8 and Windows-1252. After real UTF-8, bad
 * bytes are damage and not another encoding. */
static uint32_t take(text_stream *s) {
    uint32_t c = BYTE_ORDER_MARK;
    while (c == BYTE_ORDER_MARK) {
        if (s->in.end - s->in.at <= LONGEST_CHARACTER && s->bytes != NULL) {
            refill(s);
        }
        if (s->in.at == s->in.end) {
            return END_OF_TEXT;
        }
        if (s->next == NULL && *s->in.at >= 0x80) {
            s->next = shows_utf8(s->in, s->mode) ? utf8_next : next_windows_1252;
        }
        c = s->next != NULL ? s->next(&s->in) : *s->in.at++;
    }
    return c == DOS_END_OF_FILE && s->in.at == s->in.end ? END_OF_TEXT : c;
}

/* Any number of returns before a line feed are part of it; others each end a line. */
static void take_line_end(text_stream *s) {
    int64_t returns = 0;
    for (; s->ahead == '\r'; s->ahead = take(s)) {
        returns++;
    }
    if (s->ahead == '\n') {
        s->ahead = take(s);
    } else {
        s->blanks_due = returns - 1;
    }
}

/* Most text is printable ASCII, which needs no decoding. */
static char *copy_plain(char *out, text_stream *s) {
    if (s->next == next_utf16_little || s->next == next_utf16_big) {
        return out;
    }
    const uint8_t *at = s->in.at;
    size_t room = s->longest - (size_t)(out - s->line);
    const uint8_t *end = (size_t)(s->in.end - at) > room ? at + room : s->in.end;
    while (at < end && *at >= ' ' && *at < 0x80) {
        *out++ = (char)*at++;
    }
    s->in.at = at;
    return out;
}

static bool is_text(uint32_t c, text_mode mode) {
    return c != NO_CHARACTER && (c >= ' ' || c == '\t' || (c != 0 && mode != TEXT_DATA));
}

static void warn_of_windows_1252(text_stream *s) {
    if (s->mode != TEXT_DATA && s->next == next_windows_1252 && !s->has_warned) {
        s->has_warned = true;
        log_line(TRGA_LOG_WARNING,
                 "%s: line %" PRId64 " is not UTF-8, so the file is read as Windows-1252; if that "
                 "is wrong, save it as UTF-8",
                 s->path, s->number);
    }
}

trga_status text_stream_next(text_line *line, text_stream *s) {
    s->number += !s->is_mid_line;
    s->is_mid_line = false;
    *line = (text_line){.chars = s->line, .number = s->number, .is_text = true};
    char *out = s->line;
    bool is_blank = s->blanks_due > 0;
    for (; !is_blank && s->ahead != '\n' && s->ahead != '\r' && s->ahead != END_OF_TEXT;
         s->ahead = take(s)) {
        if (s->mode == TEXT_PIECES && (size_t)(out - s->line) + LONGEST_CHARACTER > s->longest) {
            s->is_mid_line = true;
            break;
        }
        warn_of_windows_1252(s);
        line->is_text &= is_text(s->ahead, s->mode);
        out = utf8_put(out, is_text(s->ahead, s->mode) ? s->ahead : REPLACEMENT_CHARACTER);
        if ((size_t)(out - s->line) > s->longest) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 " is longer than the limit of %s; is it a text file?",
                        s->path, line->number, text_bytes(s->longest).chars);
        }
        out = copy_plain(out, s);
    }
    if (is_blank) {
        s->blanks_due--;
        *out++ = '\n';
    } else if (s->ahead != END_OF_TEXT && !s->is_mid_line) {
        take_line_end(s);
        *out++ = '\n';
    }
    *out = '\0';
    line->length = (size_t)(out - s->line);
    return s->status;
}

trga_status text_stream_rewind(text_stream *s) {
    byte_stream_free(s->bytes);
    TRY(byte_stream_create(&s->bytes, s->descriptor, s->size));
    s->in = (byte_cursor){s->buffer, s->buffer};
    refill(s);
    s->next = sniff_utf16(s->in);
    s->number = 0;
    s->is_mid_line = false;
    s->blanks_due = 0;
    s->ahead = take(s);
    return s->status;
}

static trga_status start(text_stream *s) {
    TRY(file_open(&s->descriptor, &s->size, s->path));
    TRY(ALLOCATE(s->line, s->longest + LONGEST_CHARACTER + 1));
    return text_stream_rewind(s);
}

trga_status text_stream_open(text_stream **opened, const char *path, size_t longest_line,
                             text_mode mode) {
    TRY(ALLOCATE(*opened, 1));
    (*opened)->path = path;
    (*opened)->mode = mode;
    (*opened)->longest = longest_line;
    trga_status status = start(*opened);
    if (status != TRGA_OK) {
        text_stream_close(*opened);
        *opened = NULL;
    }
    return status;
}

void text_stream_close(text_stream *stream) {
    if (stream != NULL) {
        byte_stream_free(stream->bytes);
        file_close(stream->descriptor);
        memory_free(stream->line);
        memory_free(stream);
    }
}

/* Has the stream lay its lines end to end. */
static trga_status decode(char *text, byte_cursor in, const char *path) {
    text_stream s = {.path = path, .in = in, .next = sniff_utf16(in), .longest = SIZE_MAX};
    s.line = text;
    s.ahead = take(&s);
    for (text_line line = {.length = 1}; line.length > 0; s.line += line.length) {
        TRY(text_stream_next(&line, &s));
        if (!line.is_text) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: line %" PRId64 " is not text; save the file as UTF-8", path,
                        line.number);
        }
    }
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

bool text_file_ends_in(const char *path, const char *endings) {
    size_t length = strlen(path);
    length -= length > 3 && strcasecmp(path + length - 3, ".gz") == 0 ? 3 : 0;
    for (size_t size = 0; *endings != '\0'; endings += size + (endings[size] == ' ')) {
        size = strcspn(endings, " ");
        if (length > size && strncasecmp(path + length - size, endings, size) == 0) {
            return true;
        }
    }
    return false;
}
