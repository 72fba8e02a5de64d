/* StableHLO as MLIR text, in the generic form of each op.
 *
 * Nothing here returns a status: a writer that runs out of memory remembers it, and writes no more.
 * No type is wider than 32 bits but U64, since TPUs only emulate those and JAX narrows them. */
#ifndef TRIGA_FORMATS_STABLEHLO_TEXT_H
#define TRIGA_FORMATS_STABLEHLO_TEXT_H

#include "base/numbers.h"
#include "base/shape.h"
#include "base/text_writer.h"

typedef enum hlo_element { HLO_F32, HLO_BF16, HLO_I32, HLO_U32, HLO_U64, HLO_BOOL } hlo_element;

/* A zeroed one is empty. */
typedef struct hlo_writer {
    text_writer text;
    int value_count;
} hlo_writer;

/* A value that has been named in the text. A zeroed one is none. */
typedef struct hlo {
    hlo_writer *writer;
    int id;
    hlo_element element;
    trga_shape shape;
} hlo;

void hlo_print(hlo_writer *w, const char *format, ...) PRINTF_LIKE(2);
void hlo_append(hlo_writer *w, const hlo_writer *other);

/* Takes the next name, and writes nothing. */
hlo hlo_declare(hlo_writer *w, hlo_element element, trga_shape shape);

/* Such as "tensor<8x10xf32>", and "array<i64: 1, 2>". */
short_text hlo_type(hlo x);
short_text hlo_array(const int64_t *numbers, int count);

typedef struct hlo_op {
    const char *name; /* without "stablehlo." */
    const hlo *inputs;
    int input_count;
    const char *chooser; /* NULL, or how its first region compares two F32 scalars */
    const char *joiner;  /* NULL, or the op by which its last region joins two */
} hlo_op;

/* `(hlo_op){"add", HLO_INPUTS(a, b)}` */
#define HLO_INPUTS(...)                                                                            \
    .inputs = (const hlo[]){__VA_ARGS__}, .input_count = COUNT_OF(((const hlo[]){__VA_ARGS__}))

/* Writes an op with one result of this type. The rest are its attributes. */
hlo hlo_emit(hlo_op operation, hlo_element element, trga_shape shape, const char *attributes, ...)
    PRINTF_LIKE(4);

/* The same for one without attributes. */
hlo hlo_emit_plain(hlo_op operation, hlo_element element, trga_shape shape);

/* A scalar. BF16 and BOOL have none. */
hlo hlo_scalar(hlo_writer *w, hlo_element element, double number);
hlo hlo_floats(hlo_writer *w, const float *row_major, trga_shape shape);

/* 0, 1, 2 and so on along `axis`. */
hlo hlo_iota(hlo_writer *w, hlo_element element, trga_shape shape, int axis);

enum { HLO_MAX_LOOP_VALUES = 8 };

/* Replaces `values` by what `body` makes of them in `times` rounds. It keeps their types. */
void hlo_loop(hlo *values, int count, int times, void (*body)(hlo *values));

/* Ends a function, or if `dialect` is "stablehlo", a region. */
void hlo_return(hlo_writer *w, const char *dialect, const hlo *values, int count);

#endif
