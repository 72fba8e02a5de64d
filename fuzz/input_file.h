/* What the fuzz targets share: their entry point, and their input as a file. */
#ifndef TRIGA_FUZZ_INPUT_FILE_H
#define TRIGA_FUZZ_INPUT_FILE_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Writes a temporary file whose name ends in `suffix`, for the caller to unlink. */
static inline file_path input_file(const uint8_t *data, size_t size, const char *suffix) {
    const char *folder = getenv("TMPDIR");
    file_path path = path_format("%s/triga-fuzz-%ld%s", folder != NULL ? folder : "/tmp",
                                 (long)getpid(), suffix);
    FILE *file = fopen(path.chars, "wbx");
    if (file == NULL || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        abort();
    }
    return path;
}

#endif
