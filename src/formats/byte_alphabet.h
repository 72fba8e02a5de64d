/* The printable characters by which a byte-level vocabulary spells bytes. Those that Latin-1 prints
 * stand for themselves, and the rest follow U+0100 in order. */
#ifndef TRIGA_FORMATS_BYTE_ALPHABET_H
#define TRIGA_FORMATS_BYTE_ALPHABET_H

#include <stdint.h>

static inline uint32_t alphabet_character(uint8_t byte) {
    if (byte <= ' ') {
        return 0x100U + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121U + (byte - 0x7FU);
    }
    return byte == 0xAD ? 0x143 : byte;
}

/* Or -1 for a character that is not in the alphabet. */
static inline int alphabet_byte(uint32_t c) {
    uint32_t byte = c < 0x100 ? c : c <= 0x120 ? c - 0x100 : c < 0x143 ? c - 0x121 + 0x7F : 0xAD;
    return alphabet_character((uint8_t)byte) == c ? (int)byte : -1;
}

#endif
