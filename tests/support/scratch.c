#include "support/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

static file_path root;
static int outside;
static arena contents;
static char log_lines[8192];

static void gather(trga_log_level level, const char *line, void *user) {
    (void)level;
    (void)user;
    text_append(log_lines, sizeof log_lines, "%s\n", line);
}

int scratch_enter(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    root = path_join(temporary != NULL ? temporary : "/tmp", "triga-test-XXXXXX");
    outside = open(".", O_RDONLY);
    log_lines[0] = '\0';
    trga_set_log(gather, NULL);
    return mkdtemp(root.chars) != NULL ? chdir(root.chars) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info;
    (void)kind;
    (void)place;
    return remove(path);
}

int scratch_leave(void **state) {
    (void)state;
    scratch_limit_files(-1);
    arena_release(&contents);
    return fchdir(outside) || close(outside) ||
           nftw(root.chars, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void scratch_write(const char *path, const void *data, size_t size) {
    assert_ok(folder_make(path_folder(path).chars));
    (void)unlink(path); /* some file systems flush a file that is truncated and rewritten */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void scratch_write_text(const char *path, const char *text) {
    scratch_write(path, text, strlen(text));
}

char *scratch_read(const char *path, size_t *size) {
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    char *data = arena_allocate(&contents, (size_t)info.st_size + 1, 1);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(data, 1, (size_t)info.st_size, file), info.st_size);
    assert_int_equal(fclose(file), 0);
    if (size != NULL) {
        *size = (size_t)info.st_size;
    }
    return data;
}

int scratch_count(const char *folder) {
    DIR *listing = opendir(folder);
    int count = 0;
    while (listing != NULL && readdir(listing) != NULL) {
        count++;
    }
    assert_true(listing != NULL && closedir(listing) == 0);
    return count - 2;
}

void scratch_limit_files(long bytes) {
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    limit.rlim_cur = bytes < 0 ? limit.rlim_max : (rlim_t)bytes;
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

const char *scratch_log(void) {
    return log_lines;
}
