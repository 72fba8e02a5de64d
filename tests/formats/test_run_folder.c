#include <locale.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "support/scratch.h"
#include "train/run_folder.h"

static const trga_progress progress = {.step = 3,
                                       .epoch = 1,
                                       .loss = 0.1 + 0.2,
                                       .lr = 1e-5,
                                       .grad_norm = INFINITY,
                                       .val_loss = -2.5,
                                       .val_accuracy = NAN,
                                       .val_macro_f1 = 0.5,
                                       .seconds = 12};

#define STEP_LINE                                                                                  \
    "{\"step\": 3, \"epoch\": 1, \"loss\": 0.30000000000000004, \"lr\": 1e-05, \"grad_norm\": "    \
    "null}\n"

static void check_files(void) {
    run_folder *folder = NULL;
    assert_ok(run_folder_open(&folder, "a/run", "{\"lr\":0.1,\"data\":\"é\"}", false));
    assert_ok(run_folder_log_step(folder, &progress, NULL));
    assert_ok(run_folder_log_validation(folder, &progress));
    assert_string_equal(scratch_read("a/run/metrics.jsonl", NULL), STEP_LINE
                        "{\"step\": 3, \"epoch\": 1, \"val_loss\": -2.5, \"val_accuracy\": null, "
                        "\"val_macro_f1\": 0.5}\n");
    assert_string_equal(scratch_read("a/run/config.json", NULL),
                        "{\n  \"triga\": {\n    \"lr\": 0.1,\n    \"data\": \"é\"\n  }\n}\n");
    run_folder_close(folder);
}

TEST(files_hold_exact_numbers_and_null_for_what_is_not_finite) {
    check_files();
}

TEST(a_locale_with_a_decimal_comma_changes_nothing) {
    if (setlocale(LC_NUMERIC, "de_DE.UTF-8") == NULL) {
        skip();
    }
    check_files();
    assert_non_null(setlocale(LC_NUMERIC, "C"));
}

TEST(a_run_is_not_replaced_unasked_nor_while_it_lives) {
    run_folder *folder = NULL;
    run_folder *other = NULL;
    assert_ok(run_folder_open(&folder, "run", NULL, false));
    assert_ok(run_folder_log_step(folder, &progress, NULL));
    assert_fails(run_folder_open(&other, "run", NULL, true), TRGA_ERROR_INVALID, "in use");
    run_folder_close(folder);
    assert_fails(run_folder_open(&other, "run", NULL, false), TRGA_ERROR_INVALID, "--overwrite");
    assert_fails(run_folder_open(&other, "run", "[]", true), TRGA_ERROR_INVALID, "JSON object");
    assert_string_equal(scratch_read("run/metrics.jsonl", NULL), STEP_LINE);
}

TEST(the_lock_dies_with_its_process) {
    run_folder *folder = NULL;
    pid_t child = fork();
    if (child == 0) {
        _exit(run_folder_open(&folder, "run", NULL, false) || raise(SIGKILL));
    }
    int outcome = 0;
    assert_true(waitpid(child, &outcome, 0) == child && WIFSIGNALED(outcome));
    assert_ok(run_folder_open(&folder, "run", NULL, true));
    run_folder_close(folder);
}

TEST(an_old_model_is_set_aside_until_the_new_one_is_whole) {
    run_folder *folder = NULL;
    trga_model *model = NULL;
    scratch_write_text("run/model.safetensors", "old");
    scratch_write_text("run/metrics.jsonl", "old\n");
    scratch_write_text("run/notes.txt", "mine");
    for (int attempt = 0; attempt < 2; attempt++) {
        run_folder_close(folder);
        assert_ok(run_folder_open(&folder, "run", NULL, true));
    }
    assert_fails(trga_model_open(&model, "run", NULL), TRGA_ERROR_INVALID, "has not saved a model");
    assert_ok(trga_model_open(&model, "lenet", NULL));
    scratch_limit_files(1000);
    trga_status status = run_folder_save_model(folder, model);
    scratch_limit_files(-1);
    assert_fails(status, TRGA_ERROR_IO, "model.safetensors");
    assert_string_equal(scratch_read("run/model.replaced.safetensors", NULL), "old");

    assert_ok(run_folder_save_model(folder, model));
    assert_ok(trga_model_load(model, "run"));
    assert_int_equal(scratch_count("run"), 5);
    assert_string_equal(scratch_read("run/notes.txt", NULL), "mine");
    assert_string_equal(scratch_read("run/metrics.jsonl", NULL), "");
    run_folder_close(folder);
    trga_model_free(model);
}

TEST(another_programs_config_is_never_overwritten) {
    run_folder *folder = NULL;
    scratch_write_text("config.json", "{\"model_type\": \"bert\"}");
    assert_fails(run_folder_open(&folder, ".", NULL, true), TRGA_ERROR_INVALID, "not a run's");
    assert_int_equal(scratch_count("."), 1);
}

TEST(a_folder_that_cannot_be_written_is_found_on_opening_and_left_as_it_was) {
    run_folder *folder = NULL;
    scratch_write_text("run/model.safetensors", "old");
    assert_fails(run_folder_open(&folder, "run/model.safetensors", NULL, false), TRGA_ERROR_IO,
                 "cannot make the folder");
    scratch_limit_files(4);
    trga_status status = run_folder_open(&folder, "run", NULL, true);
    scratch_limit_files(-1);
    assert_fails(status, TRGA_ERROR_IO, "config.json");
    assert_int_equal(scratch_count("run"), 1);
    assert_string_equal(scratch_read("run/model.safetensors", NULL), "old");
}

TEST(a_full_disk_leaves_no_half_line) {
    run_folder *folder = NULL;
    assert_ok(run_folder_open(&folder, "run", NULL, false));
    assert_ok(run_folder_log_step(folder, &progress, NULL));
    scratch_limit_files(sizeof STEP_LINE + 10);
    trga_status status = run_folder_log_step(folder, &progress, NULL);
    scratch_limit_files(-1);
    assert_fails(status, TRGA_ERROR_IO, "metrics.jsonl");
    assert_string_equal(scratch_read("run/metrics.jsonl", NULL), STEP_LINE);
    run_folder_close(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(files_hold_exact_numbers_and_null_for_what_is_not_finite),
        SCRATCH_TEST(a_locale_with_a_decimal_comma_changes_nothing),
        SCRATCH_TEST(a_run_is_not_replaced_unasked_nor_while_it_lives),
        SCRATCH_TEST(the_lock_dies_with_its_process),
        SCRATCH_TEST(an_old_model_is_set_aside_until_the_new_one_is_whole),
        SCRATCH_TEST(another_programs_config_is_never_overwritten),
        SCRATCH_TEST(a_folder_that_cannot_be_written_is_found_on_opening_and_left_as_it_was),
        SCRATCH_TEST(a_full_disk_leaves_no_half_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
