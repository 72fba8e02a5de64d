/* Defines ISA: all the routines, for the vector layer that comes before. */
#include "backends/cpu/routines/functions.h"
#include "backends/cpu/routines/storage.h"

#include "backends/cpu/routines/fold.h"

#include "backends/cpu/routines/channels.h"
#include "backends/cpu/routines/map.h"
#include "backends/cpu/routines/products.h"
#include "backends/cpu/routines/random.h"
#include "backends/cpu/routines/slide.h"
#include "backends/cpu/routines/standardize.h"
#include "backends/cpu/routines/transpose.h"
#include "backends/cpu/routines/update.h"

const isa ISA = {
    .lanes = LANES,
    .products = &product_table,
    .widen = widen,
    .narrow = narrow,
    .transpose = transpose_bits,
    .maps = maps,
    .affine = affine,
    .fold = fold,
    .fold_rows = fold_rows,
    .sum_of_squares = sum_of_squares,
    .exponentiate = exponentiate,
    .channel_sums = channel_sums,
    .channel_map = channel_map,
    .normalize_row = normalize_row,
    .normalize_row_backward = normalize_row_backward,
    .slide = slide,
    .unpool = unpool,
    .dropout_factors = dropout_factors,
    .sgd = sgd,
    .adam = adam,
};
