/* Prints what a saved model makes of each image.   usage: classify MODEL FILE_OR_FOLDER... */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

static bool print(const trga_prediction *it, void *stream) {
    return fprintf(stream, "%s: %s (%.0f%%)\n", it->input, it->label, 100 * it->probability) > 0;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        (void)fprintf(stderr, "usage: classify MODEL FILE_OR_FOLDER...\n");
        return EXIT_FAILURE;
    }
    trga_model *model = NULL;
    trga_status status = trga_model_open(&model, argv[1], NULL);
    if (status == TRGA_OK) {
        status =
            trga_predict_files(model, (const char *const *)argv + 2, argc - 2, print, stdout, NULL);
    }
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "classify: %s\n", trga_error_message());
    }
    trga_model_free(model);
    return status == TRGA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
