#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "support/scratch.h"

TEST(a_write_replaces_the_file_and_keeps_its_permissions) {
    struct stat info;
    scratch_write_text("file", "old");
    assert_int_equal(chmod("file", 0600), 0);
    assert_ok(file_write("file", "newer", 5));
    assert_string_equal(scratch_read("file", NULL), "newer");
    assert_true(stat("file", &info) == 0 && (info.st_mode & 0777) == 0600);
    assert_int_equal(scratch_count("."), 1);
}

TEST(a_full_disk_leaves_the_old_file_and_no_draft) {
    scratch_write_text("file", "old");
    scratch_limit_files(4);
    trga_status status = file_write("file", "too much", 8);
    scratch_limit_files(-1);
    assert_fails(status, TRGA_ERROR_IO, "file: cannot write");
    assert_string_equal(scratch_read("file", NULL), "old");
    assert_int_equal(scratch_count("."), 1);
}

TEST(a_killed_writer_leaves_the_old_file_and_a_draft_that_can_be_swept) {
    scratch_write_text("file", "old");
    pid_t child = fork();
    if (child == 0) {
        file_draft draft;
        _exit(draft_begin(&draft, "file") || draft_write(&draft, "ne", 2) || raise(SIGKILL));
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    draft_remove_abandoned(".", 3600);
    assert_int_equal(scratch_count("."), 2);
    draft_remove_abandoned(".", 0);
    assert_int_equal(scratch_count("."), 1);
    assert_string_equal(scratch_read("file", NULL), "old");
}

TEST(reads_are_bounded_and_never_wait_for_a_pipe) {
    char *data = NULL;
    size_t size = 0;
    scratch_write_text("file", "12345");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(file_read(&data, &size, "file", 4), TRGA_ERROR_INVALID, "may have 4 B");
    assert_fails(file_read(&data, &size, "pipe", 9), TRGA_ERROR_INVALID, "pipe or device");
    assert_fails(file_write("pipe", "", 0), TRGA_ERROR_INVALID, "pipe or device");
    assert_fails(file_read(&data, &size, ".", 9), TRGA_ERROR_INVALID, "is a folder");
    assert_fails(file_read(&data, &size, "absent", 9), TRGA_ERROR_IO, "absent: cannot open");
    assert_ok(file_read(&data, &size, "file", 5));
    assert_string_equal(data, "12345");
    memory_free(data);
}

TEST(folders_are_made_with_those_above_them) {
    assert_ok(folder_make("a//b/c/"));
    assert_ok(folder_make("a/b"));
    assert_true(path_is_folder("a/b/c"));
    scratch_write_text("a/file", "");
    assert_fails(folder_make("a/file/d"), TRGA_ERROR_IO, "a/file/d: cannot make the folder: Not a");
}

TEST(paths_split_and_join) {
    assert_string_equal(path_folder("name").chars, ".");
    assert_string_equal(path_folder("/name").chars, "/");
    assert_string_equal(path_folder("a/b/name").chars, "a/b");
    assert_string_equal(path_join("a/", "name").chars, "a/name");
    assert_string_equal(path_join("a", "name").chars, "a/name");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_write_replaces_the_file_and_keeps_its_permissions),
        SCRATCH_TEST(a_full_disk_leaves_the_old_file_and_no_draft),
        SCRATCH_TEST(a_killed_writer_leaves_the_old_file_and_a_draft_that_can_be_swept),
        SCRATCH_TEST(reads_are_bounded_and_never_wait_for_a_pipe),
        SCRATCH_TEST(folders_are_made_with_those_above_them),
        SCRATCH_TEST(paths_split_and_join),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
