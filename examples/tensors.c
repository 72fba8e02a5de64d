/* Moves tensors and a model between devices, and shows what happens when they are mixed. */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

static void check(trga_status status) {
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "tensors: %s\n", trga_error_message());
        exit(EXIT_FAILURE);
    }
}

/* Prints a tensor of three elements, whatever its type and device. */
static void show(const char *name, const trga_tensor *tensor) {
    trga_tensor *wide = NULL;
    double values[3];
    check(trga_tensor_to(&wide, tensor, "cpu", TRGA_F64));
    check(trga_tensor_read(wide, values, sizeof values));
    printf("%-7s %-4s on %s: %g %g %g\n", name, trga_dtype_name(trga_tensor_dtype(tensor)),
           trga_tensor_device(tensor), values[0], values[1], values[2]);
    trga_tensor_free(wide);
}

/* y = gain * x, where the gain is a parameter that starts at 2. */
static trga_model *create_doubler(void) {
    trga_graph *graph = NULL;
    check(trga_graph_create(&graph));
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH));
    trga_value *gain = trga_parameter(graph, "gain", TRGA_SCALAR, TRGA_INIT_CONSTANT, 2);
    trga_output(trga_mul(gain, x), "y");

    trga_model *model = NULL;
    check(trga_model_create(&model, graph, NULL));
    trga_graph_free(graph);
    return model;
}

int main(void) {
    trga_tensor *x = NULL;
    check(trga_tensor_create(&x, "cpu:0", TRGA_F32, TRGA_SHAPE(3), (float[]){1, 2.5F, 3.14159F}));
    show("x", x);

    /* Moving a tensor makes a copy, which may have another type. */
    trga_tensor *moved = NULL;
    trga_tensor *rounded = NULL;
    check(trga_tensor_to(&moved, x, "cpu:1", TRGA_SAME_DTYPE));
    check(trga_tensor_to(&rounded, x, "cpu:1", TRGA_BF16));
    show("moved", moved);
    show("rounded", rounded);

    /* A model moves in place, to one device or to several. */
    trga_model *model = create_doubler();
    check(trga_model_to(model, "cpu:1-2", NULL));

    /* Nothing is moved behind your back: an input on another device is an error. */
    trga_tensor *y = NULL;
    if (trga_model_predict(&y, 1, model, &x, 1, NULL) == TRGA_ERROR_DEVICE) {
        printf("refused: %s\n", trga_error_message());
    }

    /* The rows are scattered over the model's devices, and the result gathered where you ask. */
    check(trga_model_predict(&y, 1, model, &moved, 1, "cpu:0"));
    show("y", y);

    trga_model_free(model);
    trga_tensor_free(y);
    trga_tensor_free(rounded);
    trga_tensor_free(moved);
    trga_tensor_free(x);
    return EXIT_SUCCESS;
}
