/* Dropout's mask. The blocks are independent, and the compiler puts one in each lane. */

static void dropout_factors(float *to, const dropout_attributes *d, uint64_t key, int64_t sample,
                            range blocks) {
    dropout_attributes attributes = *d;
    uint32_t threshold = dropout_threshold(d);
    float scale = dropout_scale(d);
    for (int64_t i = 0; i < blocks.count; i++) {
        philox_block bits =
            philox(key, dropout_counter(&attributes, sample, 4 * (blocks.first + i)));
        UNROLL for (int word = 0; word < 4; word++) {
            to[4 * i + word] = bits.words[word] >= threshold ? scale : 0;
        }
    }
}
