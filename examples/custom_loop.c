/* Drives training a step at a time, for a model with two inputs and a loss of its own, then saves
 * the weights and loads them into a new model.
 *
 * The model learns how far apart two points in the plane are.   usage: custom_loop [WEIGHTS_FILE]
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

enum { BATCH = 64, STEPS = 600 };

static void check(trga_status status) {
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "custom_loop: %s\n", trga_error_message());
        exit(EXIT_FAILURE);
    }
}

/* Layers of the same name share their weights, so both points go through one encoder. */
static trga_value *encode(trga_value *point) {
    return trga_linear(point, "encoder", 32, NULL);
}

/* A loss is any expression. This one is quadratic for small errors and linear for large ones. */
static trga_value *pseudo_huber(trga_graph *graph, trga_value *error) {
    trga_value *one = trga_scalar(graph, 1);
    trga_value *each = trga_sub(trga_sqrt(trga_add(trga_square(error), one)), one);
    return trga_mean(each, TRGA_ALL_AXES, false);
}

static trga_model *create_model(void) {
    trga_graph *graph = NULL;
    check(trga_graph_create(&graph));
    trga_value *from = trga_input(graph, "from", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 2));
    trga_value *to = trga_input(graph, "to", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 2));
    trga_value *distance = trga_target(graph, "distance", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));

    trga_value *guess = trga_linear(trga_abs(trga_sub(encode(from), encode(to))), "head", 1, NULL);
    trga_output(guess, "guess");
    trga_loss(pseudo_huber(graph, trga_sub(guess, distance)));

    trga_model *model = NULL;
    check(trga_model_create(&model, graph, NULL));
    trga_graph_free(graph);
    return model;
}

static trga_tensor *create_matrix(int64_t rows, int64_t columns, const float *data) {
    trga_tensor *tensor = NULL;
    check(trga_tensor_create(&tensor, NULL, TRGA_F32, TRGA_SHAPE(rows, columns), data));
    return tensor;
}

static float random_coordinate(void) {
    static unsigned short state[3] = {1, 2, 3};
    return (float)(2 * erand48(state) - 1);
}

/* A batch lists the inputs and targets in the order in which the graph declared them. */
static void refill(trga_tensor *const batch[3]) {
    float from[BATCH][2];
    float to[BATCH][2];
    float distance[BATCH];
    for (int i = 0; i < BATCH; i++) {
        for (int axis = 0; axis < 2; axis++) {
            from[i][axis] = random_coordinate();
            to[i][axis] = random_coordinate();
        }
        distance[i] = hypotf(to[i][0] - from[i][0], to[i][1] - from[i][1]);
    }
    check(trga_tensor_write(batch[0], from, sizeof from));
    check(trga_tensor_write(batch[1], to, sizeof to));
    check(trga_tensor_write(batch[2], distance, sizeof distance));
}

static void train(trga_model *model) {
    trga_recipe recipe = TRGA_RECIPE_ADAM;
    recipe.batch_size = BATCH;
    recipe.steps = STEPS;
    recipe.lr = 0.01;
    recipe.schedule = TRGA_SCHEDULE_COSINE;
    trga_trainer *trainer = NULL;
    check(trga_trainer_create(&trainer, model, &recipe));

    trga_tensor *batch[] = {create_matrix(BATCH, 2, NULL), create_matrix(BATCH, 2, NULL),
                            create_matrix(BATCH, 1, NULL)};
    for (int step = 1; step <= STEPS; step++) {
        refill(batch);
        trga_step_result result = TRGA_INIT(trga_step_result);
        check(trga_trainer_step(&result, trainer, batch, 3));
        if (step == 1 || step % 200 == 0) {
            printf("step %3d: loss %.6f\n", step, result.loss);
        }
    }

    for (int i = 0; i < 3; i++) {
        trga_tensor_free(batch[i]);
    }
    trga_trainer_free(trainer);
}

static float measure(trga_model *model, const float from[2], const float to[2]) {
    trga_tensor *inputs[] = {create_matrix(1, 2, from), create_matrix(1, 2, to)};
    trga_tensor *output = NULL;
    float guess = 0;
    check(trga_model_predict(&output, 1, model, inputs, 2, NULL));
    check(trga_tensor_read(output, &guess, sizeof guess));
    trga_tensor_free(output);
    trga_tensor_free(inputs[0]);
    trga_tensor_free(inputs[1]);
    return guess;
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "distance.safetensors";

    trga_model *trained = create_model();
    check(trga_model_to(trained, "cpu:0-1", NULL));
    train(trained);
    check(trga_model_save(trained, path));

    trga_model *reloaded = create_model();
    check(trga_model_load(reloaded, path));

    const float from[] = {0, 0};
    const float to[] = {0.3F, 0.4F};
    printf("from (0, 0) to (0.3, 0.4), trained:  %.2f\n", measure(trained, from, to));
    printf("from (0, 0) to (0.3, 0.4), reloaded: %.2f\n", measure(reloaded, from, to));

    trga_model_free(reloaded);
    trga_model_free(trained);
    return EXIT_SUCCESS;
}
