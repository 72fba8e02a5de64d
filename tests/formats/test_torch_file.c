/* Files in the forms of torch.save, written here byte by byte. tests/parity has PyTorch's own. */
#include <string.h>

#include "base/numbers.h"
#include "base/shape.h"
#include "formats/weights.h"
#include "support/scratch.h"

typedef struct bytes {
    const char *data;
    size_t size;
} bytes;

/* clang-format off */
#define BYTES(literal) {literal, sizeof(literal) - 1}

/* Pieces of pickles. A tensor is a view of the storage "0", which has the floats 0 to 5. */
#define KEY(letter) "U\1" letter
#define STORAGE "(U\7storagectorch\nFloatStorage\nU\0010U\6cuda:0K\6NtQ"
#define VIEW(offset, shape, strides)                                                               \
    "ctorch._utils\n_rebuild_tensor_v2\n(" STORAGE offset "(" shape "t(" strides "t\x89}tR"
#define VECTOR VIEW("K\1", "K\2", "K\1")
#define DICT(items) "}(" items "u"
#define STATE(letter) DICT("U\3" letter ".w" VECTOR)
#define MODULE "cnets\nNet\n)\x81" DICT("U\x08_modules}U\013_parameters" STATE("m")) "b"
/* clang-format on */

static const float elements[] = {0, 1, 2, 3, 4, 5};

typedef struct buffer {
    char data[4096];
    size_t size;
} buffer;

static void put(buffer *to, const void *data, size_t size) {
    assert_true(size <= sizeof to->data - to->size);
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void put_number(buffer *to, uint64_t number, size_t size) {
    put(to, &number, size);
}

#define PUT(to, literal) put(to, literal, sizeof(literal) - 1)

static buffer legacy_form(bytes pickle) {
    buffer file = {.size = 0};
    PUT(&file,
        "\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\2M\xE9\3.\x80\2}.\x80\2");
    put(&file, pickle.data, pickle.size);
    PUT(&file, ".\x80\2]");
    for (size_t i = 0; i + sizeof STORAGE <= pickle.size; i++) {
        if (memcmp(pickle.data + i, STORAGE, sizeof STORAGE - 1) == 0) {
            PUT(&file, KEY("0") "a");
            break;
        }
    }
    PUT(&file, ".");
    put_number(&file, COUNT_OF(elements), 8);
    put(&file, elements, sizeof elements);
    return file;
}

/* Sizes and offsets are in zip64's fields, as in a file of more than 4 GiB. */
static void put_member(buffer *file, buffer *directory, const char *name, const void *data,
                       size_t size) {
    static const char zeros[32];
    PUT(directory, "PK\1\2");
    put(directory, zeros, 16);
    put_number(directory, UINT64_MAX, 8);
    put_number(directory, strlen(name), 2);
    put_number(directory, 28, 2);
    put(directory, zeros, 10);
    put_number(directory, UINT32_MAX, 4);
    put(directory, name, strlen(name));
    PUT(directory, "\1\0\x18\0");
    put(directory, (const uint64_t[]){size, size, file->size}, 24);

    PUT(file, "PK\3\4");
    put(file, zeros, 22);
    put_number(file, strlen(name), 4);
    put(file, name, strlen(name));
    put(file, data, size);
}

static buffer zip_with(bytes pickle, const char *other_name, const char *other_text) {
    buffer file = {.size = 0};
    buffer directory = {.size = 0};
    buffer whole = {.size = 0};
    put(&whole, pickle.data, pickle.size);
    PUT(&whole, ".");
    put_member(&file, &directory, "archive/data.pkl", whole.data, whole.size);
    put_member(&file, &directory, other_name, other_text, strlen(other_text));
    put_member(&file, &directory, "archive/data/0", elements, sizeof elements);
    uint64_t begin = file.size;
    put(&file, directory.data, directory.size);
    PUT(&file, "PK\6\6");
    put(&file, (const char[36]){0}, 36);
    put(&file, (const uint64_t[]){directory.size, begin}, 16);
    PUT(&file, "PK\6\7\0\0\0\0");
    put_number(&file, begin + directory.size, 8);
    PUT(&file, "\1\0\0\0PK\5\6\0\0\0\0\3\0\3\0\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\2\0hi");
    return file;
}

static buffer zip_form(bytes pickle) {
    return zip_with(pickle, "archive/byteorder", "little");
}

static buffer (*const forms[])(bytes) = {zip_form, legacy_form};

/* Such as "a[2] 1 2;" for each tensor, or the error. */
static const char *contents(buffer file) {
    static char text[ERROR_MESSAGE_SIZE];
    trga_weights *weights = NULL;
    scratch_write("file", file.data, file.size);
    if (trga_weights_open(&weights, "file") != TRGA_OK) {
        assert_null(weights);
        return trga_error_message();
    }
    text[0] = '\0';
    for (int i = 0; i < weights->tensor_count; i++) {
        const trga_tensor_info *info = &weights->tensors[i].info;
        double values[256];
        int64_t count = shape_elements(&info->shape);
        text_append(text, sizeof text, "%s%s", info->name, shape_text(&info->shape).chars);
        if (count <= COUNT_OF(values)) {
            assert_ok(weights_read(weights, &weights->tensors[i], values, TRGA_F64));
            for (int64_t j = 0; j < count; j++) {
                text_append(text, sizeof text, " %g", values[j]);
            }
        }
        text_append(text, sizeof text, ";");
    }
    trga_weights_free(weights);
    return text;
}

typedef struct example {
    bytes pickle;
    const char *expected;
} example;

static void assert_examples(const example *examples, int count, bool exactly) {
    for (int i = 0; i < count; i++) {
        for (int form = 0; form < COUNT_OF(forms); form++) {
            const char *actual = contents(forms[form](examples[i].pickle));
            if (exactly) {
                assert_string_equal(actual, examples[i].expected);
            } else {
                assert_contains(actual, examples[i].expected);
            }
        }
    }
}

/* clang-format off */
TEST(views_of_a_storage_are_read_row_major) {
    static const example examples[] = {
        {BYTES(DICT(KEY("a") VIEW("K\0", "K\2K\3", "K\3K\1") KEY("b") VECTOR)),
         "a[2, 3] 0 1 2 3 4 5;b[2] 1 2;"},
        {BYTES(DICT(KEY("t") VIEW("K\0", "K\3K\2", "K\1K\3"))), "t[3, 2] 0 3 1 4 2 5;"},
        {BYTES(DICT(KEY("e") VIEW("K\1", "K\2K\2", "K\0K\4"))), "e[2, 2] 1 5 1 5;"},
        {BYTES(DICT(KEY("s") VIEW("K\5", "", "") KEY("z") VIEW("K\77", "K\0", "K\1"))),
         "s[] 5;z[0];"},
        {BYTES(DICT(KEY("p") "ctorch._utils\n_rebuild_parameter\n(" VECTOR "\x88}tR")), "p[2] 1 2;"},
        {BYTES(DICT(KEY("a") VECTOR "q\1" KEY("b") "h\1")), "a[2] 1 2;b[2] 1 2;"},
        {BYTES("ccollections\nOrderedDict\n]](" KEY("o") VECTOR "ea\x85R"), "o[2] 1 2;"},
    };
    assert_examples(examples, COUNT_OF(examples), true);
}

TEST(the_state_dict_is_found_among_other_things_and_nothing_runs) {
    static const example examples[] = {
        {BYTES(DICT("U\4loss" VECTOR KEY("x") STATE("a"))), "a.w[2] 1 2;"},
        {BYTES(DICT("U\3ema" STATE("a") "U\5model" STATE("b"))), "b.w[2] 1 2;"},
        {BYTES("(K\1" STATE("a") DICT("U\014param_groups]U\5state" STATE("b")) "t"), "a.w[2] 1 2;"},
        {BYTES(DICT(KEY("m") MODULE KEY("s") STATE("a"))), "a.w[2] 1 2;"},
        {BYTES("}q\0(" KEY("c") "h\0" KEY("s") STATE("a") "u"), "a.w[2] 1 2;"},
        {BYTES(DICT(KEY("x") "cos\nmkdir\nU\4trap\x85R" KEY("a") VECTOR)), "a[2] 1 2;"},
    };
    assert_examples(examples, COUNT_OF(examples), true);
    assert_int_equal(scratch_count("."), 1);
    assert_contains(scratch_log(), "in checkpoint[\"model\"], not those in checkpoint[\"ema\"]");
}

TEST(other_pickles_are_explained) {
    static const example examples[] = {
        {BYTES(MODULE), "whole pickled module"},
        {BYTES(VECTOR), "no dict of named tensors"},
        {BYTES(DICT(KEY("G") STATE("a") KEY("D") STATE("b"))), "several state dicts"},
        {BYTES("]]]]]]]]]" STATE("a") "aaaaaaaaa"), "no dict of named tensors"},
        {BYTES(DICT(KEY("q") "ctorch._utils\n_rebuild_qtensor\n)R")), "\"q\": it is not a plain"},
        {BYTES(DICT(KEY("a") VIEW("K\5", "K\2", "K\1"))), "not all in the file"},
        {BYTES(DICT(KEY("a") VIEW("K\0", "K\5", "\x8A\x08\0\0\0\0\0\0\0\x40"))), "not all in"},
        {BYTES(DICT(KEY("a") VIEW("K\1", "K\2", "J\xFF\xFF\xFF\xFF"))), "description is malformed"},
        {BYTES(DICT(KEY("a") VIEW("K\0", "K\1K\1K\1K\1K\1K\1K\1K\1K\1", ""))), "limit of 8"},
        {BYTES("Nr\xFF\xFF\xFF\xFF"), "malformed"},
        {BYTES("X\xFF\xFF\xFF\x7F"), "truncated"},
        {BYTES("h\3"), "malformed"},
        {BYTES("}(Nu"), "malformed"},
        {BYTES("N(\x86"), "malformed"},
        {BYTES("I1\n"), "instruction 0x49"},
    };
    assert_examples(examples, COUNT_OF(examples), false);
}
/* clang-format on */

TEST(a_pickle_past_the_limit_is_refused) {
    enum { STEPS = 4000001 };
    trga_weights *weights = NULL;
    char *file = memory_allocate(STEPS, 1);
    buffer start = legacy_form((bytes)BYTES("NNNN"));
    size_t size = 0;
    for (; start.data[size] != 'N'; size++) {
        file[size] = start.data[size];
    }
    memset(file + size, '(', STEPS - size);
    scratch_write("file", file, STEPS);
    memory_free(file);
    assert_fails(trga_weights_open(&weights, "file"), TRGA_ERROR_INVALID, "limit of 4000000 steps");
}

TEST(other_archives_are_explained) {
    const bytes state = BYTES(STATE("a"));
    assert_contains(contents(zip_with(state, "archive/byteorder", "big")), "big-endian");
    assert_contains(contents(zip_with(state, "archive/constants.pkl", "")), "TorchScript");
    assert_contains(contents((buffer){"\x80\4}.", 4}), "a pickle, but not one from torch.save");
    buffer tar = {"notes.txt", 1024};
    memcpy(tar.data + 257, "ustar", sizeof "ustar");
    assert_contains(contents(tar), "a tar archive, but not one from torch.save");
}

TEST(no_truncated_file_opens_and_no_changed_byte_does_harm) {
    for (int form = 0; form < COUNT_OF(forms); form++) {
        const buffer whole =
            forms[form]((bytes)BYTES(DICT(KEY("t") VIEW("K\0", "K\3K\2", "K\1K\3"))));
        for (size_t at = 0; at + strlen("hi") < whole.size; at++) {
            buffer changed = whole;
            changed.data[at] = (char)(changed.data[at] ^ 1 << at % 8);
            (void)contents(changed); /* which asserts that what is listed can be read */
            changed.size = at;
            assert_contains(contents(changed), "file: it is ");
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(views_of_a_storage_are_read_row_major),
        SCRATCH_TEST(the_state_dict_is_found_among_other_things_and_nothing_runs),
        SCRATCH_TEST(other_pickles_are_explained),
        SCRATCH_TEST(a_pickle_past_the_limit_is_refused),
        SCRATCH_TEST(other_archives_are_explained),
        SCRATCH_TEST(no_truncated_file_opens_and_no_changed_byte_does_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
