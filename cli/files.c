/* Paths, and files of JSON. */
#include "files.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGEST_JSON_FILE = 1 << 20 };

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

bool path_is_file(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode);
}

bool paths_match(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return strcmp(a, b) == 0 || (stat(a, &first) == 0 && stat(b, &second) == 0 &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

const char *path_absolute(const char *path) {
    char folder[PATH_MAX];
    if (path[0] == '/' || !path_exists(path) || getcwd(folder, sizeof folder) == NULL) {
        return path;
    }
    return text_of("%s/%s", folder, strncmp(path, "./", 2) == 0 ? path + 2 : path);
}

static void drop_last_name(char *path) {
    char *slash = strrchr(path, '/');
    *(slash != NULL ? slash : path) = '\0';
}

size_t path_existing_length(const char *path) {
    char *start = allocated(strdup(path));
    while (start[0] != '\0' && !path_exists(start)) {
        drop_last_name(start);
    }
    size_t length = strlen(start);
    free(start);
    return length;
}

bool path_make_folders(const char *path) {
    for (size_t length = 1; length <= strlen(path); length++) {
        if ((path[length] == '/' || path[length] == '\0') &&
            mkdir(text_of("%.*s", (int)length, path), 0777) != 0 && errno != EEXIST) {
            return false;
        }
    }
    return access(text_of("%s/.", path), W_OK) == 0;
}

void path_remove_new_folders(const char *path, size_t existing_length) {
    char *start = allocated(strdup(path));
    for (; strlen(start) > existing_length; drop_last_name(start)) {
        rmdir(start);
    }
    free(start);
}

static const char *folder_above(const char *out) {
    size_t length = strlen(out);
    while (length > 1 && out[length - 1] == '/') {
        length--;
    }
    while (length > 0 && out[length - 1] != '/') {
        length--;
    }
    return length > 0 ? text_of("%.*s", (int)length, out) : ".";
}

bool out_file_begin(size_t *existing_length, const char *out) {
    const char *folder = folder_above(out);
    *existing_length = path_existing_length(folder);
    if (path_make_folders(folder)) {
        return true;
    }
    print_error("cannot write in %s: %s; choose another --out", folder, strerror(errno));
    path_remove_new_folders(folder, *existing_length);
    return false;
}

int out_file_end(trga_status status, const char *out, size_t existing_length) {
    if (succeeded(status)) {
        return EXIT_DONE;
    }
    path_remove_new_folders(folder_above(out), existing_length);
    return exit_status_of(status);
}

const char *path_quoted(const char *path) {
    if (strpbrk(path, " !\"#$&'()*;<>?[\\]^`{|}~") == NULL) {
        return path;
    }
    const char *word = "";
    for (const char *quote = strchr(path, '\''); quote != NULL; quote = strchr(path, '\'')) {
        word = text_of("%s%.*s'\\''", word, (int)(quote - path), path);
        path = quote + 1;
    }
    return text_of("'%s%s'", word, path);
}

static json_t *parse_object(const char *path, const char *text, size_t length) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    size_t start = length >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *object = json_loadb(text + start, length - start, JSON_REJECT_DUPLICATES, &error);
    if (object == NULL) {
        print_error("%s:%d: not valid JSON: %s", path, error.line, error.text);
    } else if (!json_is_object(object)) {
        print_error("%s: expected a JSON object, as in {\"name\": value}", path);
        json_decref(object);
        return NULL;
    }
    return object;
}

json_t *file_read_object(const char *path) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        print_error("%s: cannot open it: %s", path, strerror(errno));
        return NULL;
    }
    json_t *object = NULL;
    char *text = allocated(malloc(LARGEST_JSON_FILE + 1));
    size_t length = fread(text, 1, LARGEST_JSON_FILE + 1, file);
    if (ferror(file)) {
        print_error("%s: cannot read it: %s", path, strerror(errno));
    } else if (length > LARGEST_JSON_FILE) {
        print_error("%s: over 1 MiB, which is too large for a JSON file of settings", path);
    } else {
        object = parse_object(path, text, length);
    }
    free(text);
    (void)fclose(file);
    return object;
}

/* Whether the text of a value reads back as that value. */
static bool is_exact(const char *text, const json_t *value) {
    json_t *read_back = json_loads(text, JSON_DECODE_ANY, NULL);
    bool exact = json_equal(read_back, value);
    json_decref(read_back);
    return exact;
}

const char *text_json(const json_t *value) {
    /* 15 digits keep 0.1 as it was typed; 17 are enough for any double. */
    char *dump = allocated(json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
    if (!is_exact(dump, value)) {
        free(dump);
        dump = allocated(json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(17)));
    }
    const char *text = text_of("%s", dump);
    free(dump);
    return text;
}

json_t *parse_json(const char *text) {
    return text == NULL ? NULL : json_loads(text, 0, NULL);
}
