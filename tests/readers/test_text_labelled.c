#include "base/numbers.h"
#include "readers/text_files.h"

#define BERT(...) OPTIONS(.tokenizer = bert, __VA_ARGS__)

static trga_dataset *opened(const char *path, const char *text,
                            const trga_dataset_options *options) {
    scratch_write_text(path, text);
    return open_data(path, options);
}

static void assert_refused(const char *path, const char *text, const trga_dataset_options *options,
                           const char *words) {
    scratch_write_text(path, text);
    assert_fails(try_data(path, options), TRGA_ERROR_INVALID, words);
}

static void assert_classes(const trga_dataset *data, const char *labels) {
    assert_int_equal(data->size, strlen(labels));
    for (int64_t i = 0; i < data->size; i++) {
        assert_int_equal(dataset_label(data, TEXT_TARGET, i), labels[i] - '0');
    }
}

TEST(every_format_gives_the_same_samples) {
    const char *const files[][2] = {
        {"t.csv", "id,Sentence,label\r\n1,\"caf\xC3\xA9, "
                  "\"\"ok\"\"\",pos\r\n2,,neg\r\n3,a\x07z,neg\r\n4,NA,pos\r\n5,x,\r\n"},
        {"t.tsv", "label\tSentence\npos\tcaf\xC3\xA9, \"ok\"\nneg\t\nneg\ta\x07z\npos\tNA\n"},
        {"t.jsonl", "{\"Sentence\":\"caf\\u00e9, "
                    "\\\"ok\\\"\",\"label\":\"pos\"}\n\n{\"label\":\"neg\",\"Sentence\":\"\"}\n"
                    "{\"Sentence\":\"a\\u0007z\",\"label\":\"neg\",\"more\":[1]}\n{\"Sentence\":"
                    "\"NA\",\"label\":\"pos\"}"}};
    const char *const texts[] = {"caf\xC3\xA9, \"ok\"", "", "a\x07z", "NA"};
    uint64_t fingerprint = 0;
    for (int f = 0; f < COUNT_OF(files); f++) {
        trga_dataset *data = opened(files[f][0], files[f][1], BERT());
        assert_classes(data, "1001");
        for (int i = 0; i < COUNT_OF(texts); i++) {
            assert_sample(data, i, bert, texts[i], NULL);
        }
        assert_string_equal(data->preprocessing,
                            "{\"kind\":\"text\",\"task\":\"classification\",\"seq_len\":128,"
                            "\"text\":\"Sentence\",\"target\":\"label\"}");
        assert_string_equal(data->tokenizer, tokenizer_document(bert));
        assert_true(f == 0 || dataset_fingerprint(data) == fingerprint);
        fingerprint = dataset_fingerprint(data);
        trga_dataset_free(data);
    }
    assert_contains(scratch_log(), "t.csv: the text is \"Sentence\", and the target is \"label\"");
}

TEST(quotes_in_a_file_that_does_not_quote_are_text) {
    trga_dataset *data =
        opened("t.tsv", "text\tlabel\n\"opens\t0\nplain\t1\ncloses\"\t1\n\"whole\"\t0\n", BERT());
    assert_classes(data, "0110");
    assert_sample(data, 0, bert, "\"opens", NULL);
    assert_sample(data, 3, bert, "\"whole\"", NULL);
    trga_dataset_free(data);
    data = opened("t.tsv", "text\tlabel\n\"whole\"\t0\n\"a\" b\t1\n", BERT());
    assert_sample(data, 0, bert, "\"whole\"", NULL);
    trga_dataset_free(data);
    data = opened("t.tsv", "label\ttext\n0\t\"two\nlines\"\n1\t\"a \"\"b\"\"\tc\"\n", BERT());
    assert_sample(data, 0, bert, "two\nlines", NULL);
    assert_sample(data, 1, bert, "a \"b\"\tc", NULL);
    trga_dataset_free(data);
}

TEST(pairs_are_inferred_and_cut_and_the_cuts_counted) {
    trga_dataset *data =
        opened("t.csv", "hypothesis,premise,label\nxy,abcdefghij,0\nx,a,1\nstuvwxyz,abcdef,1\n",
               BERT(.seq_len = 10));
    assert_sample(data, 0, bert, "abcde", "xy");
    assert_sample(data, 1, bert, "a", "x");
    assert_sample(data, 2, bert, "abcdef", "stuvwxyz");
    assert_contains(scratch_log(), "2 of 3 samples are cut to 10 tokens, which drops 12 tokens");
    trga_dataset *single =
        open_data("t.csv", BERT(.preprocessing = data->preprocessing, .text = "hypothesis"));
    assert_sample(single, 0, bert, "xy", NULL);
    trga_dataset_free(single);
    trga_dataset_free(data);
    assert_fails(try_data("t.csv", BERT(.seq_len = 3)), TRGA_ERROR_INVALID, "leaves no room");
}

TEST(a_regression_is_standardized_as_its_model_was) {
    trga_dataset *data = opened("t.csv", "text,score\na,0.5\nb,4.5\n", BERT());
    trga_dataset *more =
        opened("u.csv", "text,score\nc,6.5\n", BERT(.preprocessing = data->preprocessing));
    assert_string_equal(data->fields[TEXT_TARGET].name, "target");
    assert_close(((const float *)data->fields[TEXT_TARGET].data)[0], -1, 1e-6);
    assert_close(((const float *)more->fields[TEXT_TARGET].data)[0], 2, 1e-6);
    trga_dataset_free(data);
    trga_dataset_free(more);
}

TEST(faults_name_their_file_and_line) {
    const char *const names[] = {"no", "yes"};
    assert_refused(
        "t.csv", "a,b,c\nx,y,z\n", BERT(),
        "--text and the column to predict with --target; its columns are \"a\", \"b\", \"c\"");
    assert_refused("t.csv", "text,review,label\nx,y,0\n", BERT(), "name the column of text");
    assert_refused("t.csv", "text,label\nx,0\n", BERT(.text = "txet"), "has no column \"txet\"");
    assert_refused("t.csv", "text,label\nx,0\n", BERT(.text = "text", .target = "text"),
                   "cannot be the target");
    assert_refused("t.csv", "text,label\nx,no\ny,maybe\n",
                   BERT(.class_names = names, .class_count = 2), "t.csv: line 3: \"maybe\"");
    assert_refused("t.jsonl", "{\"text\":\"x\",\"label\":0}\n{\"label\":1}\n", BERT(),
                   "line 2: it has no key \"text\"");
    assert_refused("t.csv", "text,label\nx,0\ny\xFF,1\n\xC3\xA9,1\n", BERT(),
                   "t.csv: line 3: it holds bytes that are not text");
    trga_dataset *data = open_data("t.csv", BERT(.skip_bad = true));
    assert_classes(data, "01");
    assert_contains(scratch_log(), "bad rows are left out (1): line 3");
    trga_dataset_free(data);
    assert_refused("t.md", "words\n", BERT(.task = TRGA_TASK_CLASSIFICATION), "is not a table");
    assert_refused("t.txt", "Some words.\nAnd more, too.\nOr not.\n", NULL,
                   "needs a model of text");
    assert_refused("t.csv", "x,y\n1,0\n2,1\n", OPTIONS(.target = "y", .seq_len = 8),
                   "--seq-len has no use");
}

TEST(windows_1252_is_read_with_a_warning) {
    trga_dataset *data = opened("t.csv", "text,label\nx,0\ncaf\xE9,1\n", BERT());
    assert_sample(data, 1, bert, "caf\xC3\xA9", NULL);
    assert_contains(scratch_log(), "t.csv: line 3 is not UTF-8");
    trga_dataset_free(data);
}

static int64_t validation_size(const trga_dataset_options *options) {
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    assert_ok(trga_dataset_open(&training, &validation, "d", options));
    assert_int_equal(training->size, 2);
    int64_t size = trga_dataset_size(validation);
    assert_true(size == 0 || dataset_label(validation, validation->field_count - 1, 0) == 1);
    trga_dataset_free(training);
    trga_dataset_free(validation);
    return size;
}

TEST(a_folder_has_named_parts) {
    scratch_write_text("d/train.tsv", "text\tlabel\na\tno\nb\tyes\n");
    scratch_write_text("d/test.tsv", "text\nc\n");
    assert_int_equal(validation_size(BERT()), 0);
    scratch_write_text("d/test.tsv", "text\tlabel\nc\t-1\n");
    assert_int_equal(validation_size(BERT()), 0);
    scratch_write_text("d/test.tsv", "text\tlabel\nc\tyes\n");
    assert_int_equal(validation_size(BERT()), 1);
    scratch_write_text("d/dev.csv", "text,label\na,yes\nb,yes\na,no\n");
    assert_int_equal(validation_size(BERT()), 3);
    assert_int_equal(validation_size(OPTIONS(.target = "label")), 3);
    scratch_write_text("d/train.csv", "text,label\n");
    assert_fails(try_data("d", BERT()), TRGA_ERROR_INVALID, "d has both train.");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEXT_TEST(every_format_gives_the_same_samples),
        TEXT_TEST(quotes_in_a_file_that_does_not_quote_are_text),
        TEXT_TEST(pairs_are_inferred_and_cut_and_the_cuts_counted),
        TEXT_TEST(a_regression_is_standardized_as_its_model_was),
        TEXT_TEST(faults_name_their_file_and_line),
        TEXT_TEST(windows_1252_is_read_with_a_warning),
        TEXT_TEST(a_folder_has_named_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
