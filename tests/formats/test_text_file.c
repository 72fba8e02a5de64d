#include "base/memory.h"
#include "base/numbers.h"
#include "formats/text_file.h"
#include "support/scratch.h"

typedef struct sample {
    const char *bytes;
    size_t size;
    const char *expected; /* the text, or part of the refusal */
} sample;

/* clang-format off */
#define SAMPLE(bytes, expected) {bytes, sizeof(bytes) - 1, expected}
/* clang-format on */

TEST(every_usual_encoding_and_line_end_gives_the_same_text) {
    static const sample samples[] = {
        SAMPLE("é\n€", "é\n€"),
        SAMPLE("\xEF\xBB\xBFé\r\n€", "é\n€"),
        SAMPLE("\xE9\r\x80\x1A", "é\n€"),
        SAMPLE("\xFF\xFE\xE9\0\r\0\n\0\xAC\x20", "é\n€"),
        SAMPLE("\xFE\xFF\0\xE9\0\n\x20\xAC", "é\n€"),
        SAMPLE("\xE9\0\n\0\xAC\x20", "é\n€"),
        SAMPLE("\xFF\xFE\x3D\xD8\x5F\xDC", "👟"),
        SAMPLE("a\r\r\nb\r\rc", "a\nb\n\nc"),
        SAMPLE("", ""),
    };
    for (int i = 0; i < COUNT_OF(samples); i++) {
        char *text = NULL;
        scratch_write("file", samples[i].bytes, samples[i].size);
        assert_ok(text_file_read(&text, "file", 100));
        assert_string_equal(text, samples[i].expected);
        memory_free(text);
    }
}

TEST(what_is_not_text_is_refused_with_its_line) {
    static const sample samples[] = {
        SAMPLE("a\r\nb\x01", "line 2"),
        SAMPLE("é\n\n\xE9", "line 3"),
        SAMPLE("\x81", "line 1"),
        SAMPLE("\xFF\xFE\n\0x", "line 2"),
        SAMPLE("\xFF\xFE\x3D\xD8", "line 1"),
        SAMPLE("é\xED\xA0\x80", "line 1"),
    };
    for (int i = 0; i < COUNT_OF(samples); i++) {
        char *text = NULL;
        scratch_write("file", samples[i].bytes, samples[i].size);
        assert_fails(text_file_read(&text, "file", 100), TRGA_ERROR_INVALID, samples[i].expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_usual_encoding_and_line_end_gives_the_same_text),
        SCRATCH_TEST(what_is_not_text_is_refused_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
