/* The verifier finds each kind of fault that a pass could leave. */
#include "ops/elementwise.h"
#include "passes/passes.h"
#include "support/testing.h"

/* stored = exp(x) + state, written over the state. */
typedef struct sample {
    graph *g;
    value *x, *state, *raised, *stored;
} sample;

static sample make_sample(void) {
    sample s = {0};
    assert_ok(graph_create(&s.g));
    tensor_type type = {.dtype = TRGA_F32, .shape = TRGA_SHAPE(2, 3, 4, 5)};
    s.x = graph_source(s.g, "x", type, REPLICATED, (home){SLOT_PARAMETERS, 0});
    s.state = graph_source(s.g, "state", type, REPLICATED, (home){SLOT_OPTIMIZER, 0});
    s.raised = emit_unary(&op_exp, s.x);
    s.stored = value_succeed(emit_binary(&op_add, s.raised, s.state), s.state);
    s.raised->placement = REPLICATED;
    s.g->laid_out = true;
    assert_ok(graph_verify(s.g));
    return s;
}

static void assert_broken(sample *s, const char *words) {
    assert_fails(graph_verify(s->g), TRGA_ERROR_INTERNAL, words);
    graph_free(s->g);
}

TEST(finds_a_wrong_shape) {
    sample s = make_sample();
    s.raised->type.shape.dims[3] = 1;
    assert_broken(&s, "the shape rule gives [2, 3, 4, 5]");
}

TEST(finds_a_use_before_its_definition) {
    sample s = make_sample();
    graph_unlink(s.g, s.raised->producer);
    assert_broken(&s, "is read before it is made");
}

TEST(finds_a_read_of_overwritten_state) {
    sample s = make_sample();
    emit_unary(&op_relu, s.state);
    assert_broken(&s, "has overwritten it");
}

TEST(finds_mixed_layouts) {
    sample s = make_sample();
    s.state->type.layout = LAYOUT_CHANNELS_LAST;
    assert_broken(&s, "wrong layout");
}

TEST(finds_a_function_of_a_partial_sum) {
    sample s = make_sample();
    s.x->placement = PARTIAL;
    assert_broken(&s, "exp: operand 0 has the wrong placement");
}

TEST(finds_phases_out_of_order) {
    sample s = make_sample();
    s.raised->producer->phase = PHASE_UPDATE;
    assert_broken(&s, "later phase");
}

TEST(tidying_drops_what_no_home_needs) {
    sample s = make_sample();
    emit_scale(emit_unary(&op_relu, s.stored), 2);
    assert_ok(pass_finish(s.g, "test"));
    assert_ptr_equal(s.g->first, s.raised->producer);
    assert_ptr_equal(s.g->last, s.stored->producer);
    graph_free(s.g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_a_wrong_shape),
        cmocka_unit_test(finds_a_use_before_its_definition),
        cmocka_unit_test(finds_a_read_of_overwritten_state),
        cmocka_unit_test(finds_mixed_layouts),
        cmocka_unit_test(finds_a_function_of_a_partial_sum),
        cmocka_unit_test(finds_phases_out_of_order),
        cmocka_unit_test(tidying_drops_what_no_home_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
