/* Defines LeNet and trains it on two devices.   usage: lenet [FOLDER_OF_IDX_FILES] */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

static void check(trga_status status) {
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "lenet: %s\n", trga_error_message());
        exit(EXIT_FAILURE);
    }
}

/* Nothing here mentions devices. A mistake is kept in the graph until trga_model_create. */
static void define_lenet(trga_graph *graph) {
    trga_value *x = trga_input(graph, "image", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 28, 28));
    trga_value *label = trga_target(graph, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_avg_pool2d(trga_relu(trga_conv2d(x, "conv1", 20, 3, NULL)), 2, NULL);
    x = trga_avg_pool2d(trga_relu(trga_conv2d(x, "conv2", 50, 5, NULL)), 2, NULL);
    x = trga_relu(trga_linear(trga_flatten(x, 1), "fc1", 128, NULL));
    x = trga_linear(x, "fc2", 10, NULL);
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, label, NULL));
}

static void report(trga_event event, const trga_progress *now, void *stream) {
    if (event == TRGA_EVENT_VALIDATION) {
        (void)fprintf(stream, "epoch %d: test accuracy %.1f%%\n", (int)now->epoch,
                      100 * now->val_accuracy);
    }
}

int main(int argc, char **argv) {
    trga_dataset *train = NULL;
    trga_dataset *test = NULL;
    check(trga_dataset_open(&train, &test, argc > 1 ? argv[1] : "fashion-mnist", NULL));

    trga_graph *graph = NULL;
    trga_model *model = NULL;
    check(trga_graph_create(&graph));
    define_lenet(graph);
    check(trga_model_create(&model, graph, NULL));
    check(trga_model_to(model, "cpu:0-1", NULL)); /* each takes half of every batch */

    trga_recipe recipe = TRGA_RECIPE_ADAM;
    recipe.lr = 3e-3;
    check(trga_fit(NULL, model, train, &recipe,
                   TRGA_OPTIONS(trga_fit_options, .epochs = 2, .validation = test,
                                .on_event = report, .user = stdout)));

    trga_model_free(model);
    trga_graph_free(graph);
    trga_dataset_free(test);
    trga_dataset_free(train);
    return EXIT_SUCCESS;
}
