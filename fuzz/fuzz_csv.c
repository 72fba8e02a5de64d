/* Learns from a table with a column "y", then reads it again as the model that learned it would. */
#include "data/readers/input_stream.h"
#include "data/readers/table_source.h"
#include "input_file.h"

static void stream_rows(const char *path, const trga_dataset *data) {
    const input_source source = {path, data->preprocessing, data->fields[0].shape, true};
    float *sample = malloc(field_bytes(&data->fields[0]));
    input_stream *stream = NULL;
    if (sample != NULL && table_stream_open(&stream, &source) == TRGA_OK) {
        for (bool ended = false; !ended && stream->next(stream, sample, &ended) == TRGA_OK;) {
        }
        stream->close(stream);
    }
    free(sample);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    file_path path = input_file(data, size, ".csv");
    const trga_dataset_options options = {
        .target = "y", .skip_bad = size % 2 == 0, .task = (trga_task)(size % 3)};
    trga_dataset *table = NULL;
    if (table_source_open(&table, path.chars, &options, &(class_list){.count = 0}) == TRGA_OK) {
        stream_rows(path.chars, table);
    }
    trga_dataset_free(table);
    (void)unlink(path.chars);
    return 0;
}
