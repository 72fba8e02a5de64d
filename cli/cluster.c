#include "cluster.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "files.h"

/* The shares of a data sheet's peaks that work is assumed to reach, and of memory to have. */
#define PRODUCT_SHARE 0.7
#define MEMORY_RATE_SHARE 0.8
#define LINK_SHARE 0.75
#define MEMORY_SHARE 0.9

enum {
    HOSTS,
    PER_HOST,
    MEMORY,
    FP32,
    TF32,
    HALF,
    MEMORY_RATE,
    LINK,
    NETWORK,
    LINK_TIME,
    NETWORK_TIME,
    KERNEL_TIME,
    FIGURE_COUNT
};

static const char *const keys[FIGURE_COUNT] = {
    "hosts",       "devices_per_host", "memory_gib",    "fp32_tflops",      "tf32_tflops",
    "half_tflops", "memory_gb_per_s",  "link_gb_per_s", "network_gb_per_s", "link_us",
    "network_us",  "kernel_us"};

/* From NVIDIA's data sheets: dense rates, and links in one direction. The network is a device's
 * share of what such hosts usually have. */
static const struct {
    const char *name;
    double figures[NETWORK - MEMORY + 1];
} gpus[] = {
    {"t4", {15, 8.1, 0, 65, 320, 16, 3}},          {"l4", {22, 30.3, 60, 121, 300, 32, 3}},
    {"a100", {80, 19.5, 156, 312, 2039, 300, 25}}, {"h100", {80, 67, 495, 989, 3350, 450, 50}},
    {"h200", {140, 67, 495, 989, 4800, 450, 50}},
};

static bool take_gpu(double *figures, const char *name) {
    const char *names = "";
    for (int i = 0; i < COUNT_OF(gpus); i++) {
        if (strcasecmp(name, gpus[i].name) == 0) {
            memcpy(figures + MEMORY, gpus[i].figures, sizeof gpus[i].figures);
            return true;
        }
        names = text_list(names, gpus[i].name);
    }
    return REFUSE("--cluster: there is no GPU '%s'; there are %s, or describe it in a JSON file",
                  name, names);
}

/* Such as "4x8xh100" or "8xh100". */
static bool read_name(double *figures, const char *name) {
    const char *rest = name;
    int count = 0;
    for (; count < 2 && strspn(rest, "0123456789") > 0 && rest[strspn(rest, "0123456789")] == 'x';
         count++) {
        figures[HOSTS] = count > 0 ? figures[PER_HOST] : 1;
        figures[PER_HOST] = (double)strtoll(rest, NULL, 10);
        rest = strchr(rest, 'x') + 1;
    }
    return count > 0
               ? take_gpu(figures, rest)
               : REFUSE(
                     "--cluster: '%s' is neither a file nor like 4x8xh100, for 4 hosts of 8 GPUs",
                     name);
}

static bool read_entry(double *figures, const char *path, const char *key, const json_t *value) {
    guess best = {.word = key};
    for (int i = 0; i < FIGURE_COUNT; i++) {
        if (strcmp(key, keys[i]) == 0) {
            figures[i] = json_number_value(value);
            return (json_is_number(value) && figures[i] >= 0) ||
                   REFUSE("%s: \"%s\" must be a number, 0 or more, not %s", path, key,
                          text_json(value));
        }
        guess_consider(&best, keys[i]);
    }
    return strcmp(key, "gpu") == 0 ||
           REFUSE("%s: unknown key \"%s\"; %s", path, key,
                  best.nearest != NULL ? text_of("did you mean \"%s\"?", best.nearest)
                                       : "see docs/plan.md");
}

static bool read_file(double *figures, const char *path) {
    json_t *file = file_read_object(path);
    const json_t *gpu = json_object_get(file, "gpu");
    bool valid = file != NULL &&
                 (gpu == NULL ||
                  take_gpu(figures, json_is_string(gpu) ? json_string_value(gpu) : text_json(gpu)));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(file, key, value) {
        valid = valid && read_entry(figures, path, key, value);
    }
    json_decref(file);
    return valid;
}

static bool check(const double *figures, const char *description, bool tf32) {
    enum { MOST = 1 << 20 };
    for (int i = HOSTS; i <= PER_HOST; i++) {
        if (figures[i] < 1 || figures[i] > MOST || figures[i] != (int)figures[i]) {
            return REFUSE("--cluster %s: %s must be a whole number from 1 to %s", description,
                          keys[i], text_count(MOST));
        }
    }
    for (int i = MEMORY; i <= NETWORK; i++) {
        bool needed = i == TF32   ? tf32
                      : i == LINK ? figures[PER_HOST] > 1
                                  : i != NETWORK || figures[HOSTS] > 1;
        if ((needed && figures[i] == 0) || figures[i] > MOST) {
            return REFUSE("--cluster %s needs a \"%s\" above 0 and up to %s", description, keys[i],
                          text_count(MOST));
        }
    }
    return true;
}

bool cluster_read(trga_cluster *cluster, const char *description, bool tf32) {
    double f[FIGURE_COUNT] = {
        [HOSTS] = 1, [PER_HOST] = 1, [LINK_TIME] = 3, [NETWORK_TIME] = 8, [KERNEL_TIME] = 3};
    if (!(path_exists(description) ? read_file : read_name)(f, description) ||
        !check(f, description, tf32)) {
        return false;
    }
    *cluster = (trga_cluster){.size = sizeof *cluster,
                              .hosts = (int)f[HOSTS],
                              .devices_per_host = (int)f[PER_HOST],
                              .memory = (uint64_t)(MEMORY_SHARE * f[MEMORY] * 0x1p30),
                              .flops = PRODUCT_SHARE * f[tf32 ? TF32 : FP32] * 1e12,
                              .half_flops = PRODUCT_SHARE * f[HALF] * 1e12,
                              .memory_bytes_per_s = MEMORY_RATE_SHARE * f[MEMORY_RATE] * 1e9,
                              .kernel_seconds = f[KERNEL_TIME] * 1e-6,
                              .link_bytes_per_s = LINK_SHARE * f[LINK] * 1e9,
                              .link_seconds = f[LINK_TIME] * 1e-6,
                              .network_bytes_per_s = LINK_SHARE * f[NETWORK] * 1e9,
                              .network_seconds = f[NETWORK_TIME] * 1e-6};
    return true;
}
