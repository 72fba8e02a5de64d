/* Reads CPU and memory limits from /proc and the cgroup file systems. */
#include "base/quota.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/numbers.h"
#include "base/text.h"

enum { LINE_SIZE = 4096 };

#define UNLIMITED UINT64_MAX

static FILE *open_in(const char *folder, const char *name) {
    char path[2 * LINE_SIZE] = "";
    text_append(path, sizeof path, "%s/%s", folder, name);
    return fopen(path, "re");
}

static bool next_line(char line[LINE_SIZE], FILE *file) {
    if (file == NULL || fgets(line, LINE_SIZE, file) == NULL) {
        return false;
    }
    line[strcspn(line, "\n")] = '\0';
    return true;
}

static void close_if_open(FILE *file) {
    if (file != NULL) {
        (void)fclose(file);
    }
}

static const char *skip_words(const char *text, int count) {
    text += strspn(text, " \t");
    for (int i = 0; i < count; i++) {
        text += strcspn(text, " \t");
        text += strspn(text, " \t");
    }
    return text;
}

/* A number in a file: a word of the first line that begins with `key`, or of the first line. */
typedef struct figure {
    const char *file;
    const char *key;
    int word;
} figure;

/* Gives `otherwise` for anything but digits, such as the "max" and "-1" that mean no limit. */
static uint64_t read_figure(const char *folder, figure wanted, uint64_t otherwise) {
    FILE *file = open_in(folder, wanted.file);
    char line[LINE_SIZE];
    bool found = false;
    while (!found && next_line(line, file)) {
        found = wanted.key == NULL || strncmp(line, wanted.key, strlen(wanted.key)) == 0;
    }
    close_if_open(file);

    const char *word = found ? skip_words(line, wanted.word) : "";
    if (!isdigit((unsigned char)*word)) {
        return otherwise;
    }
    char *unit = NULL;
    uint64_t number = strtoull(word, &unit, 10);
    return strcmp(unit, " kB") == 0 ? number * 1024 : number;
}

/* ---- Finding this process's cgroup ---------------------------------------------------------- */

typedef struct cgroup_files {
    figure cpu_quota, cpu_period;
    figure memory_limits[2];
    figure memory_used;
    figure page_cache[2];
} cgroup_files;

static const cgroup_files version_1 = {
    .cpu_quota = {"cpu.cfs_quota_us", NULL, 0},
    .cpu_period = {"cpu.cfs_period_us", NULL, 0},
    .memory_limits = {{"memory.limit_in_bytes", NULL, 0},
                      {"memory.stat", "hierarchical_memory_limit ", 1}},
    .memory_used = {"memory.usage_in_bytes", NULL, 0},
    .page_cache = {{"memory.stat", "total_active_file ", 1},
                   {"memory.stat", "total_inactive_file ", 1}},
};

static const cgroup_files version_2 = {
    .cpu_quota = {"cpu.max", NULL, 0},
    .cpu_period = {"cpu.max", NULL, 1},
    .memory_limits = {{"memory.max", NULL, 0}, {"memory.high", NULL, 0}},
    .memory_used = {"memory.current", NULL, 0},
    .page_cache = {{"memory.stat", "active_file ", 1}, {"memory.stat", "inactive_file ", 1}},
};

typedef struct cgroup {
    const cgroup_files *files;
    char folder[LINE_SIZE];
    size_t mount_length; /* of the part of `folder` above which there are no more groups */
} cgroup;

/* Whether `name` is in a comma-separated list that ends at a colon or with the string. */
static bool list_has(const char *list, const char *name) {
    for (;;) {
        size_t length = strcspn(list, ",:");
        if (length == strlen(name) && strncmp(list, name, length) == 0) {
            return true;
        }
        if (list[length] != ',') {
            return false;
        }
        list += length + 1;
    }
}

/* Lines are "ID:CONTROLLERS:PATH". Version 2 has the controllers that no other line lists. */
static const cgroup_files *find_membership(char path[LINE_SIZE], const char *root,
                                           const char *controller) {
    const cgroup_files *version = NULL;
    FILE *file = open_in(root, "proc/self/cgroup");
    char line[LINE_SIZE];
    while (version != &version_1 && next_line(line, file)) {
        const char *first = strchr(line, ':');
        const char *second = first != NULL ? strchr(first + 1, ':') : NULL;
        if (second != NULL && (second == first + 1 || list_has(first + 1, controller))) {
            version = second == first + 1 ? &version_2 : &version_1;
            memcpy(path, second + 1, strlen(second + 1) + 1);
        }
    }
    close_if_open(file);
    return version;
}

/* Lines are "ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS". */
static bool mounts_controller(const char *line, const cgroup *group, const char *controller) {
    const char *tail = strstr(line, group->files == &version_2 ? " - cgroup2 " : " - cgroup ");
    return tail != NULL &&
           (group->files == &version_2 || list_has(skip_words(tail, 3), controller));
}

/* A container often mounts only a subtree. If `path` is not in it, its top is the best guess. */
static const char *path_below(const char *path, const char *subtree) {
    size_t length = strcspn(subtree, " ");
    length -= length == 1; /* "/" */
    bool inside = strncmp(path, subtree, length) == 0 && path[length] == '/';
    return inside && path[length + 1] != '\0' ? path + length : "";
}

static bool cgroup_find(cgroup *group, const char *root, const char *controller) {
    char path[LINE_SIZE];
    *group = (cgroup){.files = find_membership(path, root, controller)};
    FILE *file = group->files != NULL ? open_in(root, "proc/self/mountinfo") : NULL;
    char line[LINE_SIZE];
    bool found = false;
    while (!found && next_line(line, file)) {
        found = mounts_controller(line, group, controller);
    }
    close_if_open(file);

    if (found) {
        const char *mount = skip_words(line, 4);
        text_append(group->folder, LINE_SIZE, "%s%.*s", root, (int)strcspn(mount, " "), mount);
        group->mount_length = strlen(group->folder);
        text_append(group->folder, LINE_SIZE, "%s", path_below(path, skip_words(line, 3)));
    }
    return found;
}

static bool cgroup_ascend(cgroup *group) {
    char *slash = strrchr(group->folder + group->mount_length, '/');
    if (slash != NULL) {
        *slash = '\0';
    }
    return slash != NULL;
}

/* ---- Limits --------------------------------------------------------------------------------- */

double quota_cores(const char *root) {
    double cores = INFINITY;
    cgroup group;
    for (bool more = cgroup_find(&group, root, "cpu"); more; more = cgroup_ascend(&group)) {
        uint64_t quota = read_figure(group.folder, group.files->cpu_quota, 0);
        uint64_t period = read_figure(group.folder, group.files->cpu_period, 0);
        if (quota > 0 && period > 0) {
            cores = fmin(cores, (double)quota / (double)period);
        }
    }
    return cores;
}

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static void apply_limit(memory_status *status, uint64_t limit, uint64_t used) {
    status->total = least(status->total, limit);
    status->free = least(status->free, limit - least(used, limit));
}

static void apply_cgroup(memory_status *status, const cgroup *group) {
    const cgroup_files *files = group->files;
    uint64_t used = read_figure(group->folder, files->memory_used, 0);
    for (int i = 0; i < COUNT_OF(files->page_cache); i++) {
        used -= least(used, read_figure(group->folder, files->page_cache[i], 0));
    }
    for (int i = 0; i < COUNT_OF(files->memory_limits); i++) {
        apply_limit(status, read_figure(group->folder, files->memory_limits[i], UNLIMITED), used);
    }
}

static void apply_resource_limit(memory_status *status, const char *root, int resource,
                                 const char *usage_key) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        apply_limit(status, limit.rlim_cur,
                    read_figure(root, (figure){"proc/self/status", usage_key, 1}, 0));
    }
}

memory_status quota_memory(const char *root, memory_status machine) {
    memory_status status = machine;
    apply_limit(&status, read_figure(root, (figure){"proc/meminfo", "MemTotal:", 1}, UNLIMITED), 0);
    status.free = least(status.free,
                        read_figure(root, (figure){"proc/meminfo", "MemAvailable:", 1}, UNLIMITED));
    cgroup group;
    for (bool more = cgroup_find(&group, root, "memory"); more; more = cgroup_ascend(&group)) {
        apply_cgroup(&status, &group);
    }
    apply_resource_limit(&status, root, RLIMIT_AS, "VmSize:");
    apply_resource_limit(&status, root, RLIMIT_DATA, "VmData:");
    return status;
}
