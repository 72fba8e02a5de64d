/* Trains one linear layer twice: in FP32, and then in mixed precision, which takes one more line.
 * The loss scale that FP16 needs comes with it. */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

enum { BATCH = 64, INPUTS = 1024, OUTPUTS = 512, STEPS = 500 };

static void check(trga_status status) {
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "mixed_precision: %s\n", trga_error_message());
        exit(EXIT_FAILURE);
    }
}

static trga_model *create_model(void) {
    trga_graph *graph = NULL;
    check(trga_graph_create(&graph));
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, INPUTS));
    trga_value *y = trga_target(graph, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, OUTPUTS));
    trga_loss(trga_mse(trga_linear(x, "linear", OUTPUTS, NULL), y));

    trga_model *model = NULL;
    trga_set_seed(0);
    check(trga_model_create(&model, graph, NULL));
    trga_graph_free(graph);
    return model;
}

/* Takes every step on the same batch, and frees the model. */
static void train(const char *name, trga_model *model, trga_tensor *const batch[2]) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = BATCH;
    recipe.lr = 1e-3;
    trga_trainer *trainer = NULL;
    check(trga_trainer_create(&trainer, model, &recipe));

    trga_step_result first = TRGA_INIT(trga_step_result);
    trga_step_result last = TRGA_INIT(trga_step_result);
    for (int step = 1; step <= STEPS; step++) {
        check(trga_trainer_step(step == 1 ? &first : &last, trainer, batch, 2));
    }
    printf("%s: loss %.4f to %.4f, loss scale %.0f\n", name, first.loss, last.loss,
           last.loss_scale);

    trga_trainer_free(trainer);
    trga_model_free(model);
}

/* Uniform, with a variance of 1. */
static trga_tensor *random_batch(int columns) {
    static unsigned short state[3] = {1, 2, 3};
    static float data[BATCH * INPUTS];
    for (int i = 0; i < BATCH * columns; i++) {
        data[i] = (float)(3.4641 * (erand48(state) - 0.5));
    }
    trga_tensor *tensor = NULL;
    check(trga_tensor_create(&tensor, NULL, TRGA_F32, TRGA_SHAPE(BATCH, columns), data));
    return tensor;
}

int main(void) {
    trga_tensor *batch[2];
    batch[0] = random_batch(INPUTS);
    batch[1] = random_batch(OUTPUTS);

    trga_model *model = create_model();
    train("fp32", model, batch);

    model = create_model();
    check(trga_model_set_precision(model, TRGA_PRECISION_FP16, NULL)); /* the one line */
    train("fp16", model, batch);

    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    return EXIT_SUCCESS;
}
