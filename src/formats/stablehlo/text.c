#include "formats/stablehlo/text.h"

#include <inttypes.h>
#include <string.h>

void hlo_print(hlo_writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_writer_print_list(&w->text, format, arguments);
    va_end(arguments);
}

void hlo_append(hlo_writer *w, const hlo_writer *other) {
    text_writer_append(&w->text, other->text.chars, other->text.length);
}

hlo hlo_declare(hlo_writer *w, hlo_element element, trga_shape shape) {
    return (hlo){w, w->value_count++, element, shape};
}

short_text hlo_type(hlo x) {
    static const char *const names[] = {[HLO_F32] = "f32",  [HLO_BF16] = "bf16", [HLO_I32] = "i32",
                                        [HLO_U32] = "ui32", [HLO_U64] = "ui64",  [HLO_BOOL] = "i1"};
    short_text type = {"tensor<"};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        text_append(type.chars, sizeof type.chars, "%" PRId64 "x", x.shape.dims[axis]);
    }
    text_append(type.chars, sizeof type.chars, "%s>", names[x.element]);
    return type;
}

short_text hlo_array(const int64_t *numbers, int count) {
    short_text array = {"array<i64"};
    for (int i = 0; i < count; i++) {
        text_append(array.chars, sizeof array.chars, "%s %" PRId64, i > 0 ? "," : ":", numbers[i]);
    }
    text_append(array.chars, sizeof array.chars, ">");
    return array;
}

static void print_names(hlo_writer *w, const hlo *values, int count) {
    for (int i = 0; i < count; i++) {
        hlo_print(w, "%s%%%d", i > 0 ? ", " : "", values[i].id);
    }
}

static void print_types(hlo_writer *w, const hlo *values, int count) {
    for (int i = 0; i < count; i++) {
        hlo_print(w, "%s%s", i > 0 ? ", " : "", hlo_type(values[i]).chars);
    }
}

/* ---- Ops ---- */

#define BLOCK "{ ^bb0(%%a: tensor<f32>, %%b: tensor<f32>): %%c = "
#define OF_BOTH " : (tensor<f32>, tensor<f32>) -> "

static void print_regions(hlo_writer *w, hlo_op operation) {
    hlo_print(w, " (");
    if (operation.chooser != NULL) {
        hlo_print(w,
                  BLOCK "\"stablehlo.compare\"(%%a, %%b) {comparison_direction = "
                        "#stablehlo<comparison_direction %s>}" OF_BOTH
                        "tensor<i1> \"stablehlo.return\"(%%c) : (tensor<i1>) -> () }, ",
                  operation.chooser);
    }
    hlo_print(w,
              BLOCK "\"stablehlo.%s\"(%%a, %%b)" OF_BOTH
                    "tensor<f32> \"stablehlo.return\"(%%c) : (tensor<f32>) -> () })",
              operation.joiner);
}

static void begin_op(hlo y, hlo_op operation) {
    hlo_print(y.writer, "  %%%d = \"stablehlo.%s\"(", y.id, operation.name);
    print_names(y.writer, operation.inputs, operation.input_count);
    hlo_print(y.writer, ")");
    if (operation.joiner != NULL) {
        print_regions(y.writer, operation);
    }
}

static hlo end_op(hlo y, hlo_op operation) {
    hlo_print(y.writer, " : (");
    print_types(y.writer, operation.inputs, operation.input_count);
    hlo_print(y.writer, ") -> %s\n", hlo_type(y).chars);
    return y;
}

hlo hlo_emit_plain(hlo_op operation, hlo_element element, trga_shape shape) {
    hlo y = hlo_declare(operation.inputs[0].writer, element, shape);
    begin_op(y, operation);
    return end_op(y, operation);
}

hlo hlo_emit(hlo_op operation, hlo_element element, trga_shape shape, const char *attributes, ...) {
    hlo y = hlo_declare(operation.inputs[0].writer, element, shape);
    begin_op(y, operation);
    va_list arguments;
    va_start(arguments, attributes);
    hlo_print(y.writer, " {");
    text_writer_print_list(&y.writer->text, attributes, arguments);
    hlo_print(y.writer, "}");
    va_end(arguments);
    return end_op(y, operation);
}

/* ---- Ops without inputs ---- */

static hlo begin_constant(hlo_writer *w, hlo_element element, trga_shape shape) {
    hlo y = hlo_declare(w, element, shape);
    hlo_print(w, "  %%%d = \"stablehlo.constant\"() {value = dense<", y.id);
    return y;
}

static hlo end_constant(hlo y) {
    hlo_print(y.writer, "> : %s}", hlo_type(y).chars);
    return end_op(y, (hlo_op){0});
}

/* Floats are written as their bits, which is exact, has infinities and knows no locale. */
static uint32_t bits_of(float number) {
    uint32_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

hlo hlo_scalar(hlo_writer *w, hlo_element element, double number) {
    hlo y = begin_constant(w, element, TRGA_SCALAR);
    if (element == HLO_F32) {
        hlo_print(w, "0x%08" PRIX32, bits_of((float)number));
    } else {
        hlo_print(w, "%" PRId64, (int64_t)number);
    }
    return end_constant(y);
}

hlo hlo_floats(hlo_writer *w, const float *row_major, trga_shape shape) {
    hlo y = begin_constant(w, HLO_F32, shape);
    if (shape_elements(&shape) > 0) {
        hlo_print(w, "\"0x");
        for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
            hlo_print(w, "%08" PRIX32,
                      __builtin_bswap32(bits_of(row_major[i]))); /* low byte first */
        }
        hlo_print(w, "\"");
    }
    return end_constant(y);
}

hlo hlo_iota(hlo_writer *w, hlo_element element, trga_shape shape, int axis) {
    hlo y = hlo_declare(w, element, shape);
    hlo_print(w, "  %%%d = \"stablehlo.iota\"() {iota_dimension = %d : i64}", y.id, axis);
    return end_op(y, (hlo_op){0});
}

/* ---- Control ---- */

void hlo_return(hlo_writer *w, const char *dialect, const hlo *values, int count) {
    hlo_print(w, "  \"%s.return\"(", dialect);
    print_names(w, values, count);
    hlo_print(w, ") : (");
    print_types(w, values, count);
    hlo_print(w, ") -> ()\n");
}

static void declare_like(hlo *declared, const hlo *values, int count) {
    for (int i = 0; i < count; i++) {
        declared[i] = hlo_declare(values[i].writer, values[i].element, values[i].shape);
    }
}

static void begin_block(hlo *arguments, const hlo *like, int count) {
    declare_like(arguments, like, count);
    for (int i = 0; i < count; i++) {
        hlo_print(like->writer, "%s%%%d: %s", i > 0 ? ", " : "{ ^bb0(", arguments[i].id,
                  hlo_type(arguments[i]).chars);
    }
    hlo_print(like->writer, "):\n");
}

/* The last value is the number of the round. */
static void print_loop_regions(const hlo *first, int count, int times, void (*body)(hlo *values)) {
    hlo_writer *w = first->writer;
    hlo own[HLO_MAX_LOOP_VALUES + 1];
    hlo *round = &own[count - 1];
    begin_block(own, first, count);
    hlo last = hlo_scalar(w, HLO_I32, times);
    hlo more = hlo_emit((hlo_op){"compare", HLO_INPUTS(*round, last)}, HLO_BOOL, TRGA_SCALAR,
                        "comparison_direction = #stablehlo<comparison_direction LT>");
    hlo_return(w, "stablehlo", &more, 1);
    hlo_print(w, "  }, ");
    begin_block(own, first, count);
    body(own);
    hlo one = hlo_scalar(w, HLO_I32, 1);
    *round = hlo_emit_plain((hlo_op){"add", HLO_INPUTS(*round, one)}, HLO_I32, TRGA_SCALAR);
    hlo_return(w, "stablehlo", own, count);
    hlo_print(w, "  }");
}

void hlo_loop(hlo *values, int count, int times, void (*body)(hlo *values)) {
    hlo_writer *w = values->writer;
    hlo first[HLO_MAX_LOOP_VALUES + 1];
    hlo last[HLO_MAX_LOOP_VALUES + 1];
    memcpy(first, values, (size_t)count * sizeof *values);
    first[count] = hlo_scalar(w, HLO_I32, 0);
    declare_like(last, first, count + 1);
    hlo_print(w, "  ");
    print_names(w, last, count + 1);
    hlo_print(w, " = \"stablehlo.while\"(");
    print_names(w, first, count + 1);
    hlo_print(w, ") (");
    print_loop_regions(first, count + 1, times, body);
    hlo_print(w, ") : (");
    print_types(w, first, count + 1);
    hlo_print(w, ") -> (");
    print_types(w, last, count + 1);
    hlo_print(w, ")\n");
    memcpy(values, last, (size_t)count * sizeof *values);
}
