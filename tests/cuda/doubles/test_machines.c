/* Finding and choosing GPUs, and the errors of machines that lack something. The library looks at a
 * machine once, so each test is a process of its own. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/sim/sim.h"
#include "support/gpus.h"
#include "support/models.h"

static void print_line(trga_log_level level, const char *line, void *user) {
    (void)level;
    (void)user;
    (void)puts(line);
}

static void machine_has(const char *name, const char *setting) {
    gpus_install();
    trga_set_log(print_line, NULL);
    assert_int_equal(setenv(name, setting, 1), 0);
}

static void assert_lists(const char *devices, int count, const char *first,
                         const char *description) {
    int found = 0;
    trga_device_info info = TRGA_INIT(trga_device_info);
    assert_ok(trga_device_count(&found, devices));
    assert_int_equal(found, count);
    assert_ok(trga_device_describe(&info, devices, 0));
    assert_string_equal(info.name, first);
    assert_contains(info.description, description);
}

static void assert_refused(const char *devices, const char *words) {
    trga_model *model = make_model(build_classifier, "cpu", 0);
    assert_fails(trga_model_to(model, devices, NULL), TRGA_ERROR_DEVICE, words);
    assert_string_equal(trga_model_device(model, 0), "cpu:0");
    trga_model_free(model);
}

static void assert_only_the_cpu(const char *why) {
    assert_refused("cuda", why);
    assert_lists("auto", 1, "cpu:0", "");
    assert_string_equal(trga_device_kind(0), "cpu");
}

static void auto_takes_every_gpu_and_a_bad_index_is_refused(void) {
    machine_has("TRIGA_SIM_GPUS", "3");
    assert_lists("auto", 3, "cuda:0", "GPU 0");
    assert_lists("2", 2, "cuda:0", "GPU 0");
    assert_lists("cuda:2,0", 2, "cuda:2", "GPU 2");
    assert_refused("cuda:3", "there is no cuda:3; the last that is visible is cuda:2");
    assert_refused("4", "there is no cuda:3");
    assert_refused("cuda:0,cpu:0", "cannot work together");
}

static void gpus_are_numbered_as_the_visible_list_has_them_up_to_a_bad_item(void) {
    machine_has("CUDA_VISIBLE_DEVICES", "3,GPU-111,9,0");
    assert_lists("cuda", 2, "cuda:0", "GPU 3");
    assert_lists("cuda:1", 1, "cuda:1", "GPU 1");
    assert_refused("cuda:2", "there is no cuda:2");
}

static void best_has_the_most_free_memory(void) {
    machine_has("TRIGA_SIM_MEMORY", "4096,8192,6144,2048");
    assert_lists("cuda:best", 1, "cuda:1", "GPU 1");
    void *taken = NULL;
    assert_int_equal(cudaSetDevice(1), cudaSuccess);
    assert_int_equal(cudaMalloc(&taken, (size_t)3 << 30), cudaSuccess);
    assert_lists("cuda:best", 1, "cuda:2", "GPU 2");
}

static void an_empty_visible_list_leaves_the_cpu(void) {
    machine_has("CUDA_VISIBLE_DEVICES", "");
    assert_only_the_cpu("no GPU is visible, with CUDA_VISIBLE_DEVICES set to \"\"");
}

static void a_driver_without_gpus_leaves_the_cpu(void) {
    machine_has("TRIGA_SIM_GPUS", "0");
    assert_only_the_cpu("the NVIDIA driver finds no GPU");
}

static void an_old_driver_is_named(void) {
    machine_has("TRIGA_SIM_DRIVER", "11040");
    assert_only_the_cpu("the NVIDIA driver is for CUDA 11.4, but triga was built with");
}

static void a_missing_module_is_named(void) {
    machine_has("TRIGA_MODULE_PATH", TRIGA_TESTS_FOLDER);
    assert_only_the_cpu("triga-cuda.so is not installed with triga");
}

static void an_old_gpu_is_refused_and_the_others_work(void) {
    machine_has("TRIGA_SIM_CAPABILITY", "61,75");
    assert_refused("cuda", "cuda:0 (Simulated GPU 0) is sm_61, and triga needs sm_75 or newer");
    assert_lists("cuda:best", 1, "cuda:1", "GPU 1");
}

static void running_out_of_memory_is_explained_and_survived(void) {
    machine_has("TRIGA_SIM_MEMORY", "1024");
    trga_tensor *tensor = NULL;
    assert_fails(trga_tensor_create(&tensor, "cuda", TRGA_F32, TRGA_SHAPE(1 << 28), NULL),
                 TRGA_ERROR_MEMORY, "cuda:0: out of memory: a tensor of F32 [268435456] needs");

    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    trga_recipe recipe = TRGA_RECIPE_ADAM;
    assert_ok(trga_model_open(&model, "resnet50", NULL));
    assert_ok(
        trga_model_to(model, "cuda:0", TRGA_OPTIONS(trga_device_options, .micro_batches = 1)));
    assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_MEMORY, "cuda:0 needs");
    trga_model_free(model);

    /* Another program takes the memory after the plan has counted on it. */
    void *taken = NULL;
    model = make_model(build_classifier, "cuda:0", 0);
    recipe.batch_size = 4096;
    assert_int_equal(cudaMalloc(&taken, (size_t)1022 << 20), cudaSuccess);
    assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_MEMORY,
                 "cuda:0: out of memory: ");
    assert_message("end other work on it");
    assert_int_equal(cudaFree(taken), cudaSuccess);
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
}

typedef struct scenario {
    void (*run)(void);
    const char *logs;
} scenario;

static void in_a_process(void **state) {
    const scenario *s = *state;
    assert_exits(s->run, 0, s->logs);
}

#define SCENARIO(run, logs)                                                                        \
    {                                                                                              \
#run, in_a_process, NULL, NULL, &(scenario) {                                              \
            run, logs                                                                              \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(auto_takes_every_gpu_and_a_bad_index_is_refused, ""),
        SCENARIO(gpus_are_numbered_as_the_visible_list_has_them_up_to_a_bad_item, ""),
        SCENARIO(best_has_the_most_free_memory, ""),
        SCENARIO(an_empty_visible_list_leaves_the_cpu, ""),
        SCENARIO(a_driver_without_gpus_leaves_the_cpu, "using the CPU"),
        SCENARIO(an_old_driver_is_named, "using the CPU: the NVIDIA driver is for CUDA 11.4"),
        SCENARIO(a_missing_module_is_named, "using the CPU"),
        SCENARIO(an_old_gpu_is_refused_and_the_others_work, ""),
        SCENARIO(running_out_of_memory_is_explained_and_survived, ""),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
