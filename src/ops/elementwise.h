/* Elementwise ops on F32. The inputs of a binary one broadcast. */
#ifndef TRIGA_OPS_ELEMENTWISE_H
#define TRIGA_OPS_ELEMENTWISE_H

#include "graph/op.h"

/* The attributes of op_pow (x to the a), and of the ops that have bounds (from a to b). */
typedef struct scalar_pair {
    float a;
    float b;
} scalar_pair;

extern const op op_pow, op_clamp;
extern const op op_abs, op_square, op_sqrt, op_exp, op_log, op_sin, op_cos;
extern const op op_tanh, op_erf, op_sigmoid, op_relu, op_sign;
extern const op op_gelu, op_gelu_tanh;
extern const op op_inverse; /* 1 / x, but 0 for 0 */
extern const op op_cast;    /* the identity, into the type that its output is given */
extern const op op_round;   /* to the nearest value of the half type that is its attribute */

extern const op op_add, op_sub, op_mul, op_div, op_maximum, op_minimum;
extern const op op_equal, op_greater;                    /* 1 or 0 */
extern const op op_relu_backward;                        /* (dy, y): 0 where y <= 0, else dy */
extern const op op_clamp_backward;                       /* (dy, y): 0 on or past the bounds */
extern const op op_gelu_backward, op_gelu_tanh_backward; /* (dy, x) */

/* (x, scale): x rounded to a multiple of the scale within the bounds; and 1 where it is within. */
extern const op op_fake_quantize, op_unclipped;

value *emit_unary(const op *operation, value *x);
value *emit_binary(const op *operation, value *a, value *b);
value *emit_scale(value *x, double factor);

/* Keeps the placement, and adds no node if `x` has the type. */
value *emit_cast(value *x, trga_dtype dtype);

#endif
