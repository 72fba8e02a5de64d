/* Several threads that predict with one model. */
#include <pthread.h>
#include <string.h>

#include "base/numbers.h"
#include "support/models.h"

enum { CALLERS = 4, MOST_ROWS = 9 };

typedef struct caller {
    trga_model *model;
    const pictures *inputs;
    int64_t first_rows;
    float logits[MOST_ROWS * PICTURE_CLASSES];
    trga_status status;
} caller;

/* Ever larger batches, so that the model plans and allocates again among the others' calls. */
static void *call(void *user) {
    caller *c = user;
    for (int64_t rows = c->first_rows; rows <= MOST_ROWS && c->status == TRGA_OK; rows++) {
        trga_tensor *x = NULL;
        trga_tensor *y = NULL;
        c->status =
            trga_tensor_create(&x, "cpu", TRGA_F32, TRGA_SHAPE(rows, 1, 8, 8), c->inputs->pixels);
        c->status =
            c->status == TRGA_OK ? trga_model_predict(&y, 1, c->model, &x, 1, NULL) : c->status;
        c->status =
            c->status == TRGA_OK ? trga_tensor_read(y, c->logits, trga_tensor_bytes(y)) : c->status;
        trga_tensor_free(x);
        trga_tensor_free(y);
    }
    return NULL;
}

TEST(each_gets_what_it_would_alone) {
    pictures p = make_pictures(MOST_ROWS, 0);
    trga_model *models[2] = {make_model(build_classifier, "cpu:0-1", 0)};
    assert_ok(trga_model_quantize(&models[1], models[0], NULL));
    for (int m = 0; m < COUNT_OF(models); m++) {
        caller callers[CALLERS];
        pthread_t threads[CALLERS];
        for (int i = 0; i < CALLERS; i++) {
            callers[i] = (caller){.model = models[m], .inputs = &p, .first_rows = 1 + i};
            assert_int_equal(pthread_create(&threads[i], NULL, call, &callers[i]), 0);
        }
        for (int i = 0; i < CALLERS; i++) {
            assert_int_equal(pthread_join(threads[i], NULL), 0);
        }
        caller alone = {.model = models[m], .inputs = &p, .first_rows = MOST_ROWS};
        (void)call(&alone);
        for (int i = 0; i < CALLERS; i++) {
            assert_ok(callers[i].status);
            assert_memory_equal(callers[i].logits, alone.logits, sizeof alone.logits);
        }
        trga_model_free(models[m]);
    }
    free_pictures(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_gets_what_it_would_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
