#include "base/numbers.h"
#include "base/shape.h"
#include "formats/safetensors.h"
#include "formats/safetensors_files.h"
#include "support/random.h"

static const char valid_header[] =
    "{'b':{'dtype':'BF16','shape':[2],'data_offsets':[4,8]},'__metadata__':{'note':'é'},"
    "'a':{'dtype':'F16','shape':[1,2],'data_offsets':[0,4]},"
    "'empty':{'dtype':'F32','shape':[0,3],'data_offsets':[4,4]},"
    "'c':{'dtype':'F8_E4M3','shape':[],'data_offsets':[8,9]}}  ";
static const uint8_t valid_data[] = {0x00, 0x3C, 0x00, 0xC1, 0x80, 0x3F, 0x20, 0xC0, 7};

TEST(tensors_are_listed_in_file_order_and_read_as_floats) {
    trga_weights *file = NULL;
    write_safetensors("file", valid_header, valid_data, sizeof valid_data);
    assert_ok(trga_weights_open(&file, "file"));
    assert_string_equal(trga_weights_tensor(file, 0)->name, "a");
    assert_string_equal(shape_text(&trga_weights_tensor(file, 1)->shape).chars, "[0, 3]");
    assert_int_equal(trga_weights_tensor(file, 2)->dtype, TRGA_BF16);
    assert_string_equal(trga_weights_tensor(file, 3)->name, "c");
    assert_null(trga_weights_tensor(file, 4));
    assert_string_equal(trga_weights_metadata(file, trga_weights_metadata_key(file, 0)), "é");
    assert_null(trga_weights_metadata_key(file, 1));
    for (int i = 0; i <= 2; i += 2) {
        float values[2];
        assert_ok(weights_read(file, &file->tensors[i], values, TRGA_F32));
        assert_true(values[0] == 1 && values[1] == -2.5F);
    }
    trga_weights_free(file);
}

#define BYTES(name, count, offsets)                                                                \
    "'" name "':{'dtype':'U8','shape':[" count "],'data_offsets':[" offsets "]}"

TEST(each_kind_of_bad_header_gets_its_own_message) {
    static const char *const cases[][2] = {
        {"{" BYTES("a", "5", "0,5") "}", "truncated"},
        {"{" BYTES("a", "3", "0,3") "}", "too long"},
        {"{" BYTES("a", "3", "1,4") "}", "gap of 1 bytes before tensor \"a\""},
        {"{" BYTES("a", "3", "0,3") "," BYTES("b", "2", "2,4") "}", "\"a\" and \"b\" overlap"},
        {"{" BYTES("a", "2", "0,2") "," BYTES("a", "2", "2,4") "}", "duplicate"},
        {"{" BYTES("a", "3", "0,4") "}", "takes 3 bytes, but its offsets span 4"},
        {"{" BYTES("a", "4", "4,0") "}", "data_offsets"},
        {"{" BYTES("a", "4", "-4,0") "}", "data_offsets"},
        {"{" BYTES("a", "-2,-2", "0,4") "}", "shape"},
        {"{" BYTES("a", "4.0", "0,4") "}", "shape"},
        {"{" BYTES("a", "1,1,1,1,1,1,1,1,4", "0,4") "}", "at most 8"},
        {"{" BYTES("a", "4294967296,4294967296", "0,0") "}", "impossibly large"},
        {"{'a':{'dtype':'F33','shape':[1],'data_offsets':[0,4]}}", "\"F33\""},
        {"{'a':3}", "no \"dtype\""},
        {"{'__metadata__':{'n':1}}", "\"n\" is not text"},
        {"{'a':", "not valid JSON"},
        {"[]", "not a safetensors file"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trga_weights *file = NULL;
        write_safetensors("bad", cases[i][0], NULL, 4);
        assert_fails(trga_weights_open(&file, "bad"), TRGA_ERROR_INVALID, cases[i][1]);
        assert_message("bad: ");
        assert_null(file);
    }
}

TEST(other_formats_are_recognised) {
    trga_weights *file = NULL;
    scratch_write_text("file", "PK\3\4 and the rest");
    assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "torch.save");
    scratch_write_text("file", "version https://git-lfs");
    assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "git lfs pull");
    assert_fails(trga_weights_open(&file, "."), TRGA_ERROR_INVALID, "no model.safetensors");
}

TEST(headers_past_the_limits_are_refused) {
    trga_weights *file = NULL;
    scratch_write("file", "\0\0\0\0\0\0\0\x7F{}", 10);
    assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "limit of 16.0 MiB");
    static char header[JSON_MAX_VALUES + 10] = "{'a':";
    memset(header + 5, '[', 100000);
    write_safetensors("file", header, NULL, 0);
    assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "depth");
    memset(header + 5, '[', JSON_MAX_VALUES);
    write_safetensors("file", header, NULL, 0);
    assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "JSON values");
}

TEST(every_truncation_is_called_one) {
    size_t size = 0;
    write_safetensors("file", valid_header, valid_data, sizeof valid_data);
    const char *bytes = scratch_read("file", &size);
    while (size-- > 0) {
        trga_weights *file = NULL;
        scratch_write("file", bytes, size);
        assert_fails(trga_weights_open(&file, "file"), TRGA_ERROR_INVALID, "truncated");
    }
}

TEST(a_corrupted_file_is_refused_or_can_be_read_in_full) {
    static const char likely[] = "0123456789-,:[]{}\"";
    rng r = {.seed = 1};
    size_t size = 0;
    write_safetensors("file", valid_header, valid_data, sizeof valid_data);
    const char *valid = scratch_read("file", &size);
    for (int round = 0; round < 2000; round++) {
        char bytes[512];
        memcpy(bytes, valid, size);
        do {
            bytes[rng_int(&r, 0, (int64_t)size - 1)] =
                (char)(rng_one_in(&r, 3) ? rng_int(&r, 0, 255) : likely[rng_int(&r, 0, 17)]);
        } while (rng_one_in(&r, 3));
        scratch_write("file", bytes, size);
        trga_weights *file = NULL;
        trga_status status = trga_weights_open(&file, "file");
        if (status != TRGA_OK) {
            assert_fails(status, TRGA_ERROR_INVALID, "file: ");
        }
        for (int i = 0; file != NULL && i < file->tensor_count; i++) {
            float values[sizeof valid_data];
            if (file->tensors[i].info.dtype != TRGA_SAME_DTYPE) {
                assert_ok(weights_read(file, &file->tensors[i], values, TRGA_F32));
            }
        }
        trga_weights_free(file);
    }
}

static trga_status fill_with_index(void *data, int index, void *failing) {
    memset(data, index + 1, 4);
    return failing != NULL && index == 1 ? FAIL(TRGA_ERROR_DEVICE, "lost") : TRGA_OK;
}

TEST(writing_gives_the_specified_bytes_or_leaves_the_old_file) {
    const trga_tensor_info tensors[] = {{"z", TRGA_F32, .shape = {0}},
                                        {"a", TRGA_I16, .shape = {2, {1, 2}}}};
    json_t *metadata = json_pack("{s:s, s:s}", "y", "1", "x", "2");
    assert_ok(safetensors_write("file", tensors, 2, metadata, fill_with_index, NULL));
    assert_fails(safetensors_write("file", tensors, 2, metadata, fill_with_index, metadata),
                 TRGA_ERROR_DEVICE, "lost");
    json_decref(metadata);
    assert_int_equal(scratch_count("."), 1);

    write_safetensors("expected",
                      "{'__metadata__':{'x':'2','y':'1'},"
                      "'z':{'dtype':'F32','shape':[],'data_offsets':[0,4]},"
                      "'a':{'dtype':'I16','shape':[1,2],'data_offsets':[4,8]}}   ",
                      "\1\1\1\1\2\2\2\2", 8);
    size_t size = 0;
    size_t expected_size = 0;
    const char *written = scratch_read("file", &size);
    const char *expected = scratch_read("expected", &expected_size);
    assert_true(size == expected_size && size % 8 == 0);
    assert_memory_equal(written, expected, size);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(tensors_are_listed_in_file_order_and_read_as_floats),
        SCRATCH_TEST(each_kind_of_bad_header_gets_its_own_message),
        SCRATCH_TEST(other_formats_are_recognised),
        SCRATCH_TEST(headers_past_the_limits_are_refused),
        SCRATCH_TEST(every_truncation_is_called_one),
        SCRATCH_TEST(a_corrupted_file_is_refused_or_can_be_read_in_full),
        SCRATCH_TEST(writing_gives_the_specified_bytes_or_leaves_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
