/* Fits a line on as many processes as a launcher starts, with the same result on any number:
 *
 *     ./processes
 *     mpirun -n 2 ./processes
 *     torchrun --nproc-per-node 3 --no-python ./processes
 *
 * Only `main` knows of them. Every process gives the whole batch, and works on its own rows. */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

enum { POINTS = 7, STEPS = 100 };

static trga_status create_line(trga_model **model) {
    trga_graph *graph = NULL;
    trga_status status = trga_graph_create(&graph);
    if (status == TRGA_OK) {
        trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
        trga_value *y = trga_target(graph, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
        trga_value *error = trga_sub(trga_linear(x, "line", 1, NULL), y);
        trga_loss(trga_mean(trga_square(error), TRGA_ALL_AXES, false));
        status = trga_model_create(model, graph, NULL);
    }
    trga_graph_free(graph);
    return status;
}

static trga_status fit_line(trga_step_result *last) {
    static const float columns[2][POINTS] = {{-3, -2, -1, 0, 1, 2, 3}, {-5, -3, -1, 2, 3, 5, 7}};
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = POINTS;
    recipe.steps = STEPS;
    recipe.lr = 0.1;

    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    trga_tensor *batch[2] = {NULL, NULL};
    trga_status status = create_line(&model);
    status = status == TRGA_OK ? trga_model_to(model, "auto", NULL) : status;
    status = status == TRGA_OK ? trga_trainer_create(&trainer, model, &recipe) : status;
    for (int i = 0; status == TRGA_OK && i < 2; i++) {
        status = trga_tensor_create(&batch[i], trga_model_device(model, 0), TRGA_F32,
                                    TRGA_SHAPE(POINTS, 1), columns[i]);
    }
    for (int step = 0; status == TRGA_OK && step < STEPS; step++) {
        status = trga_trainer_step(last, trainer, batch, 2);
    }
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    trga_trainer_free(trainer);
    trga_model_free(model);
    return status;
}

int main(void) {
    trga_world_info world = TRGA_INIT(trga_world_info);
    trga_step_result last = TRGA_INIT(trga_step_result);
    trga_status status = trga_world_join(NULL);
    status = status == TRGA_OK ? trga_world_describe(&world) : status;
    status = status == TRGA_OK ? fit_line(&last) : status;

    /* A failure here reaches the other processes, and one of theirs comes back. */
    if (trga_world_leave(status) != TRGA_OK) {
        (void)fprintf(stderr, "processes: %s\n", trga_error_message());
        return EXIT_FAILURE;
    }
    if (world.rank == 0) {
        printf("ranks: %d; launcher: %s; mean squared error: %.4f\n", world.ranks, world.launcher,
               last.loss);
    }
    return EXIT_SUCCESS;
}
