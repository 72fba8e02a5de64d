/* Files and notices, for tests that touch the disk. */
#ifndef TRIGA_TESTS_SCRATCH_H
#define TRIGA_TESTS_SCRATCH_H

#include "support/testing.h"

/* Runs a test in an empty working folder of its own, and gathers the library's log. */
#define SCRATCH_TEST(name) cmocka_unit_test_setup_teardown(name, scratch_enter, scratch_leave)
int scratch_enter(void **state);
int scratch_leave(void **state);

/* Both make the folders above the file. */
void scratch_write(const char *path, const void *data, size_t size);
void scratch_write_text(const char *path, const char *text);

/* The contents and a NUL, valid until the test ends. `size` may be NULL. */
char *scratch_read(const char *path, size_t *size);

/* How many names a folder holds, hidden ones included. */
int scratch_count(const char *folder);

/* Makes writes past this many bytes of a file fail, as on a full disk; -1 lifts the limit. */
void scratch_limit_files(long bytes);

/* The lines logged since the test began. */
const char *scratch_log(void);

#endif
