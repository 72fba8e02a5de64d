/* Dropout's mask: the rounds of base/philox.h, with a counter in each wide lane. A word is the low
 * half of its lane, and the high half is ignored. */

enum { WIDE_LANES = LANES / 2 };

INLINE void philox_lanes(wide_vec words[4], uint64_t key) {
    uint32_t key0 = (uint32_t)key;
    uint32_t key1 = (uint32_t)(key >> 32);
    UNROLL for (int round = 0; round < PHILOX_ROUNDS; round++) {
        wide_vec p0 = vec_multiply_wide(words[0], PHILOX_MULTIPLIER_0);
        wide_vec p1 = vec_multiply_wide(words[2], PHILOX_MULTIPLIER_1);
        words[0] = (p1 >> 32) ^ words[1] ^ key0;
        words[1] = p1;
        words[2] = (p0 >> 32) ^ words[3] ^ key1;
        words[3] = p0;
        key0 += PHILOX_KEY_STEP_0;
        key1 += PHILOX_KEY_STEP_1;
    }
}

/* The factors of two words of each counter, side by side. */
INLINE void pair_factors(float to[LANES], wide_vec first, wide_vec second, uint32_t threshold,
                         float scale) {
    typedef uint32_t word_vec __attribute__((vector_size(sizeof(vec))));
    bool little_endian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    wide_vec pairs =
        ((little_endian ? first : second) & UINT32_MAX) | (little_endian ? second : first) << 32;
    vec_store(to, vec_zero_where((word_vec)pairs < threshold, vec_splat(scale)));
}

static void dropout_factors(float *to, const dropout_attributes *d, uint64_t key, int64_t sample,
                            range blocks) {
    philox_block start = dropout_counter(d, sample, 4 * blocks.first);
    uint32_t threshold = dropout_threshold(d);
    float scale = dropout_scale(d);
    wide_vec index = {0};
    UNROLL for (int lane = 0; lane < WIDE_LANES; lane++) {
        index[lane] = ((uint64_t)start.words[1] << 32 | start.words[0]) + (uint64_t)lane;
    }
    for (int64_t done = 0; done < blocks.count; done += WIDE_LANES, index += WIDE_LANES) {
        wide_vec none = {0};
        wide_vec words[4] = {index, index >> 32, none + start.words[2], none + start.words[3]};
        philox_lanes(words, key);
        float pairs[2][LANES];
        pair_factors(pairs[0], words[0], words[1], threshold, scale);
        pair_factors(pairs[1], words[2], words[3], threshold, scale);
        for (int64_t lane = 0; lane < WIDE_LANES && done + lane < blocks.count; lane++, to += 4) {
            memcpy(to, pairs[0] + 2 * lane, 2 * sizeof(float));
            memcpy(to + 2, pairs[1] + 2 * lane, 2 * sizeof(float));
        }
    }
}
