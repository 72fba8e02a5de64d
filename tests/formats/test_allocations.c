/* Fails each allocation of a small run in turn, Jansson's too. The linker sends the library's calls
 * of the allocator here. */
#include <errno.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "support/scratch.h"

static atomic_llong made, live, doomed;

static bool is_refused(void) {
    bool refused = atomic_fetch_add(&made, 1) + 1 == atomic_load(&doomed);
    errno = refused ? ENOMEM : errno;
    return refused;
}

static void *counted(void *memory) {
    atomic_fetch_add(&live, memory != NULL);
    return memory;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
void *__real_calloc(size_t count, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);
void *__wrap_calloc(size_t count, size_t size);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size);
void __wrap_free(void *memory);

void *__wrap_calloc(size_t count, size_t size) {
    return is_refused() ? NULL : counted(__real_calloc(count, size));
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    if (is_refused() || __real_posix_memalign(memory, alignment, size) != 0) {
        return ENOMEM;
    }
    (void)counted(*memory);
    return 0;
}

void __wrap_free(void *memory) {
    atomic_fetch_sub(&live, memory != NULL);
    __real_free(memory);
}

static void *allocate_json(size_t size) {
    return __wrap_calloc(1, size);
}

static void watch_json(void) {
    json_set_alloc_funcs(allocate_json, __wrap_free);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */

typedef struct session {
    trga_model *plain, *model, *small;
    trga_dataset *all, *training, *validation;
} session;

static trga_status open_table(session *s, const char *name) {
    trga_model_options sizes = TRGA_INIT(trga_model_options);
    TRY(trga_model_open(&s->plain, name, NULL));
    TRY(trga_dataset_open_for(&s->all, NULL, "points.csv", s->plain,
                              TRGA_OPTIONS(trga_dataset_options, .target = "side")));
    TRY(trga_dataset_split(&s->training, &s->validation, s->all, 0.25, 0));
    TRY(trga_model_options_for(&sizes, s->all));
    return trga_model_open(&s->model, name, &sizes);
}

static trga_status fit_briefly(session *s, const char *devices, const trga_fit_options *how) {
    trga_recipe recipe = TRGA_INIT(trga_recipe);
    TRY(trga_model_to(s->model, devices, TRGA_OPTIONS(trga_device_options, .threads = 1)));
    TRY(trga_recipe_for(&recipe, s->model, s->training,
                        TRGA_OPTIONS(trga_recipe_options, .batch_size = 4, .steps = 2)));
    return trga_fit(NULL, s->model, s->training, &recipe, how);
}

static trga_status train_into_a_folder(session *s) {
    TRY(open_table(s, "linear"));
    return fit_briefly(s, "cpu:0-1",
                       TRGA_OPTIONS(trga_fit_options, .validation = s->validation, .out = "run",
                                    .config = "{\"lr\": 0.1}", .overwrite = true));
}

static trga_status resume(session *s) {
    TRY(open_table(s, "linear"));
    return fit_briefly(s, "cpu",
                       TRGA_OPTIONS(trga_fit_options, .validation = s->validation, .out = "run",
                                    .config = "{\"lr\": 0.1}", .resume = true));
}

static trga_status fit_arrays(session *s, const char *name, const char *config, trga_field input) {
    static const int64_t labels[] = {0, 1, 1, 0};
    const trga_field fields[] = {
        input, TRGA_FIELD(.name = "y", .is_target = true, .dtype = TRGA_I64, .data = labels)};
    trga_model_options sizes = {.size = sizeof sizes, .config = config};
    TRY(trga_dataset_from_arrays(&s->training, fields, 2, 4));
    TRY(trga_model_options_for(&sizes, s->training));
    TRY(trga_model_open(&s->model, name, &sizes));
    TRY(trga_model_set_precision(s->model, TRGA_PRECISION_FP16, NULL));
    return fit_briefly(s, "cpu:0-1", NULL);
}

static trga_status convolve_in_memory(session *s) {
    static const float pixels[4 * 16 * 16] = {1, 2, 3};
    return fit_arrays(s, "lenet", "{\"dropout\": 0.5}",
                      (trga_field)TRGA_FIELD(.name = "x", .dtype = TRGA_F32,
                                             .shape = TRGA_SHAPE(1, 16, 16), .data = pixels));
}

static trga_status quantize_and_score(session *s) {
    trga_scores scores = TRGA_INIT(trga_scores);
    TRY(trga_model_open(&s->model, "run", NULL));
    TRY(trga_dataset_open_for(&s->all, NULL, "points.csv", s->model, NULL));
    TRY(trga_model_quantize(&s->small, s->model,
                            TRGA_OPTIONS(trga_quantize_options, .mode = TRGA_QUANTIZE_STATIC,
                                         .ranges = TRGA_RANGES_MIN_MAX, .calibration = s->all)));
    return trga_evaluate(&scores, s->small, s->all, NULL);
}

/* With allocation `number` failing, or with 0, none. */
static trga_status attempt(trga_status (*work)(session *s), long long number) {
    session s = {0};
    atomic_store(&made, 0);
    atomic_store(&doomed, number);
    trga_status status = work(&s);
    atomic_store(&doomed, 0);
    trga_model_free(s.plain);
    trga_model_free(s.model);
    trga_model_free(s.small);
    trga_dataset_free(s.all);
    trga_dataset_free(s.training);
    trga_dataset_free(s.validation);
    return status;
}

static void fail_each(trga_status (*work)(session *s)) {
    scratch_write_text("points.csv", "x,y,side\n1,2,right\n-1,3,left\n2,1,right\n-2,2,left\n"
                                     "3,0,right\n-3,1,left\n1,1,right\n-1,0,left\n");
    assert_ok(attempt(train_into_a_folder, 0));
    assert_ok(attempt(work, 0)); /* which makes what lasts as long as the process */
    long long before = atomic_load(&live);
    int wrong = 0;
    for (long long number = 1;; number++) {
        trga_status status = attempt(work, number);
        bool was_reached = atomic_load(&made) >= number;
        long long leaked = atomic_load(&live) - before;
        if (status != (was_reached ? TRGA_ERROR_MEMORY : TRGA_OK) || leaked != 0) {
            print_error("allocation %lld: status %d, %lld leaked: %s\n", number, (int)status,
                        leaked, status != TRGA_OK ? trga_error_message() : "");
            before += leaked;
            wrong++;
        }
        if (!was_reached) {
            print_message("%lld allocations\n", number - 1);
            assert_true(number > 100);
            break;
        }
    }
    assert_int_equal(wrong, 0);
}

TEST(a_run_reports_each_failure_and_leaks_nothing) {
    fail_each(train_into_a_folder);
}

TEST(so_does_resuming_it) {
    fail_each(resume);
}

TEST(so_does_a_convolution_in_half_precision) {
    fail_each(convolve_in_memory);
}

TEST(so_do_quantizing_and_scoring_it) {
    fail_each(quantize_and_score);
}

int main(void) {
    watch_json();
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_run_reports_each_failure_and_leaks_nothing),
        SCRATCH_TEST(so_does_resuming_it),
        SCRATCH_TEST(so_does_a_convolution_in_half_precision),
        SCRATCH_TEST(so_do_quantizing_and_scoring_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
