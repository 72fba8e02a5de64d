/* Dropout with triga's own masks. StableHLO's generator is left to each compiler, so Philox is
 * written out in integer arithmetic. */
#include "formats/stablehlo/rules.h"
#include "ops/dropout.h"

/* A counter's words, and then the key's. */
enum { WORDS = 4, KEY = WORDS, PHILOX_VALUES = WORDS + 2 };

static hlo low_word(hlo wide) {
    return hlo_convert(wide, HLO_U32);
}

static hlo high_word(hlo wide) {
    return low_word(hlo_binary("shift_right_logical", wide, hlo_number(wide, 32)));
}

static void philox_round(hlo *v) {
    hlo first = hlo_times(hlo_convert(v[0], HLO_U64), PHILOX_MULTIPLIER_0);
    hlo second = hlo_times(hlo_convert(v[2], HLO_U64), PHILOX_MULTIPLIER_1);
    v[0] = hlo_binary("xor", hlo_binary("xor", high_word(second), v[1]), v[KEY]);
    v[1] = low_word(second);
    v[2] = hlo_binary("xor", hlo_binary("xor", high_word(first), v[3]), v[KEY + 1]);
    v[3] = low_word(first);
    v[KEY] = hlo_plus(v[KEY], PHILOX_KEY_STEP_0);
    v[KEY + 1] = hlo_plus(v[KEY + 1], PHILOX_KEY_STEP_1);
}

/* As philox_key. */
static void derive_key(lowering *l) {
    hlo_writer *w = l->writer;
    hlo v[PHILOX_VALUES];
    v[0] = low_word(l->batch_number);
    v[1] = high_word(l->batch_number);
    v[2] = hlo_scalar(w, HLO_U32, RANDOM_DROPOUT);
    v[3] = hlo_scalar(w, HLO_U32, 0);
    v[KEY] = hlo_scalar(w, HLO_U32, (uint32_t)l->seed);
    v[KEY + 1] = hlo_scalar(w, HLO_U32, (uint32_t)(l->seed >> 32));
    hlo_loop(v, PHILOX_VALUES, PHILOX_ROUNDS, philox_round);
    l->key[0] = v[0];
    l->key[1] = v[1];
}

/* As dropout_factor. Each counter's words become four neighbours along the last axis. */
static hlo draw(lowering *l, const dropout_attributes *d, hlo samples, hlo blocks) {
    if (l->key[0].writer == NULL) {
        derive_key(l);
    }
    trga_shape shape = blocks.shape;
    (void)shape_broadcast(&shape, &shape, &samples.shape);
    hlo v[PHILOX_VALUES] = {[KEY] = l->key[0], l->key[1]};
    v[0] = hlo_broadcast(low_word(blocks), shape);
    v[1] = hlo_broadcast(high_word(blocks), shape);
    v[2] = hlo_broadcast(hlo_convert(samples, HLO_U32), shape);
    v[3] = hlo_broadcast(hlo_scalar(l->writer, HLO_U32, d->op_id), shape);
    hlo_loop(v, PHILOX_VALUES, PHILOX_ROUNDS, philox_round);
    for (int i = 0; i < WORDS; i++) {
        hlo keeps = hlo_is(v[i], "GE", dropout_threshold(d));
        v[i] = hlo_reshape(keeps, shape_with(&shape, shape.rank, 1));
    }
    hlo joined = hlo_concat(v, WORDS, shape.rank);
    shape.dims[shape.rank - 1] *= WORDS;
    return hlo_reshape(joined, shape);
}

static hlo mask_of(lowering *l, const dropout_attributes *d, hlo samples, hlo first_blocks,
                   int64_t length) {
    for (int i = 0; i < l->mask_count; i++) {
        if (l->masks[i].op_id == d->op_id) {
            return l->masks[i].keeps;
        }
    }
    hlo blocks = hlo_iota(l->writer, HLO_U64, TRGA_SHAPE(ceil_div(length, WORDS)), 0);
    hlo keeps = draw(l, d, samples, hlo_add(first_blocks, blocks));
    keeps = hlo_slice(keeps, (slice_attributes){keeps.shape.rank - 1, 0, 1, length});
    drawn_mask *kept = ARENA_APPEND(&l->memory, l->masks, l->mask_count);
    if (kept != NULL) {
        *kept = (drawn_mask){d->op_id, keeps};
    } else {
        l->writer->text.status = TRGA_ERROR_MEMORY;
    }
    return keeps;
}

hlo hlo_dropout_factors(lowering *l, const dropout_attributes *d, hlo samples, hlo first_blocks,
                        int64_t length) {
    hlo keeps = mask_of(l, d, samples, first_blocks, length);
    return hlo_where(keeps, hlo_scalar(l->writer, HLO_F32, dropout_scale(d)), 0);
}

/* Without a batch, input 2 is the key, which is bound to 0: the number of the one sample. */
static hlo lower_dropout(const site *s) {
    const dropout_attributes *d = s->node->attributes;
    hlo x = s->x[0];
    if (d->probability == 0) {
        return x;
    }
    int64_t count = shape_elements(&s->x[2].shape);
    hlo samples = hlo_reshape(s->x[2], TRGA_SHAPE(count, 1));
    hlo factors = hlo_dropout_factors(s->lowering, d, samples, hlo_scalar(x.writer, HLO_U64, 0),
                                      shape_elements(&x.shape) / count);
    return hlo_mul(x, hlo_reshape(factors, x.shape));
}

const hlo_rule hlo_dropout_rules[] = {
    {&op_dropout, .lower = lower_dropout},
    {0},
};
