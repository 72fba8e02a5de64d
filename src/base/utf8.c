#include "base/utf8.h"

#include <string.h>

uint32_t utf8_next(byte_cursor *in) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t c = *in->at++;
    if (c < 0x80) {
        return c;
    }
    int more = (c >= 0xC0) + (c >= 0xE0) + (c >= 0xF0);
    if (more == 0 || c >= 0xF8 || in->end - in->at < more) {
        return NO_CHARACTER;
    }
    c &= 0x3FU >> more;
    for (int i = 0; i < more; i++) {
        if ((*in->at & 0xC0) != 0x80) {
            return NO_CHARACTER;
        }
        c = c << 6 | (*in->at++ & 0x3FU);
    }
    return c < least[more] || c > 0x10FFFF || is_surrogate(c) ? NO_CHARACTER : c;
}

char *utf8_put(char *out, uint32_t c) {
    static const uint32_t marks[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
    *out++ = (char)(marks[more] | c >> 6 * more);
    while (more-- > 0) {
        *out++ = (char)(0x80 | (c >> 6 * more & 0x3F));
    }
    return out;
}

bool utf8_is_valid(const char *text) {
    byte_cursor in = {(const uint8_t *)text, (const uint8_t *)text + strlen(text)};
    while (in.at < in.end) {
        if (utf8_next(&in) == NO_CHARACTER) {
            return false;
        }
    }
    return true;
}
