/* trga_model_export's options, external data and divided models. tests/parity runs the results. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/onnx_export/export.h"
#include "onnx.pb-c.h"
#include "runtime/model.h"
#include "support/processes.h"
#include "support/scratch.h"
#include "support/wires.h"

#define EXPORT(...) TRGA_OPTIONS(trga_export_options, __VA_ARGS__)

enum { SMALL_FILE = 10000 };

/* Its first two weights are over a page, and no whole number of them. */
static trga_status open_mlp(trga_model **model) {
    trga_set_seed(1);
    return trga_model_open(model, "mlp",
                           TRGA_OPTIONS(trga_model_options, .input_shape = {1, {50}},
                                        .config = "{\"hidden\": [60, 40]}"));
}

static void assert_same_files(const char *path, const char *other) {
    size_t sizes[2];
    const char *bytes = scratch_read(path, &sizes[0]);
    const char *others = scratch_read(other, &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(bytes, others, sizes[0]);
}

static const void *data_of(const Onnx__TensorProto *tensor, size_t bytes) {
    if (tensor->n_external_data == 0) {
        assert_int_equal(tensor->raw_data.len, bytes);
        return tensor->raw_data.data;
    }
    size_t size = 0;
    const char *data = scratch_read(path_join("out", tensor->external_data[0]->value).chars, &size);
    uint64_t offset = strtoull(tensor->external_data[1]->value, NULL, 10);
    assert_int_equal(strtoull(tensor->external_data[2]->value, NULL, 10), bytes);
    assert_true(offset % 4096 == 0 && offset + bytes <= size && !tensor->has_raw_data);
    return data + offset;
}

TEST(weights_that_do_not_fit_in_the_file_go_beside_it) {
    trga_model *model = NULL;
    assert_ok(open_mlp(&model));
    assert_ok(folder_make("out"));
    assert_ok(onnx_export(model, "out/a.onnx", SMALL_FILE));
    size_t size = 0;
    const char *bytes = scratch_read("out/a.onnx", &size);
    assert_true(size <= SMALL_FILE);
    Onnx__ModelProto *read = onnx__model_proto__unpack(NULL, size, (const uint8_t *)bytes);
    assert_true(read != NULL);
    assert_int_equal(read->graph->n_initializer, 6);
    for (int i = 0; i < 6; i++) {
        float expected[60 * 50];
        size_t length = (size_t)shape_elements(&trga_model_parameter(model, i)->shape) * 4;
        assert_ok(model_read_parameter(model, i, expected));
        assert_memory_equal(data_of(read->graph->initializer[i], length), expected, length);
    }
    onnx__model_proto__free_unpacked(read, NULL);
    trga_model_free(model);
}

TEST(a_failure_leaves_both_of_the_earlier_files) {
    trga_model *model = NULL;
    assert_ok(open_mlp(&model));
    scratch_write_text("a.onnx", "model");
    scratch_write_text("a.onnx.data", "data");
    assert_fails(onnx_export(model, "a.onnx", 100), TRGA_ERROR_UNSUPPORTED, "may have 100");
    scratch_limit_files(SMALL_FILE);
    assert_fails(onnx_export(model, "a.onnx", SMALL_FILE), TRGA_ERROR_IO, "a.onnx.data");
    scratch_limit_files(-1);
    assert_string_equal(scratch_read("a.onnx", NULL), "model");
    assert_string_equal(scratch_read("a.onnx.data", NULL), "data");
    assert_int_equal(scratch_count("."), 2);
    trga_model_free(model);
}

static trga_status export_placed(const char *path, const char *devices,
                                 const trga_device_options *options) {
    trga_model *model = NULL;
    trga_model *small = NULL;
    trga_status status = open_mlp(&model);
    status = status == TRGA_OK ? trga_model_quantize(&small, model, NULL) : status;
    status = status == TRGA_OK ? trga_model_to(small, devices, options) : status;
    status = status == TRGA_OK ? trga_model_export(small, path, NULL) : status;
    trga_model_free(small);
    trga_model_free(model);
    return status;
}

static trga_status export_from_rank(int rank) {
    return export_placed(rank == 0 ? "processes" : "unwritten", "cpu",
                         TRGA_OPTIONS(trga_device_options, .tensor_parallel = 2));
}

TEST(a_divided_model_gives_the_same_file) {
    assert_ok(export_placed("whole", "cpu", NULL));
    assert_ok(export_placed(
        "grid", "cpu:0-3",
        TRGA_OPTIONS(trga_device_options, .tensor_parallel = 2, .pipeline_parallel = 2)));
    assert_same_files("grid", "whole");
    assert_ok(export_placed("sharded", "cpu:0-1", TRGA_OPTIONS(trga_device_options, .zero = 3)));
    assert_same_files("sharded", "whole");
}

TEST(so_does_one_that_is_divided_over_processes) {
    wires_install();
    need_wire("gloo");
    ranks_succeed(2, export_from_rank);
    assert_ok(export_placed("whole", "cpu", NULL));
    assert_same_files("processes", "whole");
    assert_int_equal(scratch_count("."), 2);
}

TEST(options_that_the_format_has_no_use_for_are_refused) {
    trga_model *model = NULL;
    assert_ok(open_mlp(&model));
    assert_fails(trga_model_export(model, "a", EXPORT(.batch_size = 2)), TRGA_ERROR_INVALID,
                 "do nothing for ONNX");
    assert_fails(trga_model_export(model, "a", EXPORT(.dtype = TRGA_F16)), TRGA_ERROR_INVALID,
                 "not in F16");
    assert_fails(
        trga_model_export(model, "a", EXPORT(.format = TRGA_EXPORT_SAFETENSORS, .dtype = TRGA_I8)),
        TRGA_ERROR_INVALID, "not in I8");
    assert_fails(trga_model_export(model, "a", EXPORT(.format = (trga_export_format)3)),
                 TRGA_ERROR_INVALID, "format 3");
    assert_int_equal(scratch_count("."), 0);
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(so_does_one_that_is_divided_over_processes),
        SCRATCH_TEST(weights_that_do_not_fit_in_the_file_go_beside_it),
        SCRATCH_TEST(a_failure_leaves_both_of_the_earlier_files),
        SCRATCH_TEST(a_divided_model_gives_the_same_file),
        SCRATCH_TEST(options_that_the_format_has_no_use_for_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
