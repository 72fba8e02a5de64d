/* Writes a small data set in MNIST's format into a folder: on noise, a bright square whose place
 * gives the class. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SIDE = 28, CLASSES = 10 };

static int pixel(int label, int y, int x) {
    static unsigned short state[3] = {1, 2, 3};
    bool in_square = y / 7 * 4 + x / 7 == label;
    return (in_square ? 192 : 0) + (int)(64 * erand48(state));
}

static bool write_idx(const char *path, int count, bool images) {
    FILE *file = fopen(path, "wb");
    if (file == NULL) {
        return false;
    }
    const int header[] = {images ? 0x803 : 0x801, count, SIDE, SIDE};
    for (int i = 0; i < (images ? 16 : 8); i++) {
        (void)fputc(header[i / 4] >> (24 - i % 4 * 8), file);
    }
    for (int sample = 0; sample < count; sample++) {
        int label = sample % CLASSES;
        for (int i = 0; i < (images ? SIDE * SIDE : 1); i++) {
            (void)fputc(images ? pixel(label, i / SIDE, i % SIDE) : label, file);
        }
    }
    bool written = ferror(file) == 0;
    return fclose(file) == 0 && written;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fputs("usage: draw_images FOLDER\n", stderr);
        return EXIT_FAILURE;
    }
    (void)mkdir(argv[1], 0777);
    if (chdir(argv[1]) != 0 || !write_idx("train-images-idx3-ubyte", 400, true) ||
        !write_idx("train-labels-idx1-ubyte", 400, false) ||
        !write_idx("t10k-images-idx3-ubyte", 50, true) ||
        !write_idx("t10k-labels-idx1-ubyte", 50, false)) {
        perror(argv[1]);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
