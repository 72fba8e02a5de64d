/* Random models give on random grids what they give on one device. Arguments: the first seed, and
 * how many to try. */
#include <stdlib.h>

#include "base/numbers.h"
#include "base/text.h"
#include "graph/partition.h"
#include "support/trial.h"

enum { LENGTH = 4, VOCABULARY = 11, MOST_BLOCKS = 6 };

static uint64_t first_seed;
static uint64_t seed_count = TRIGA_SANITIZED ? 20 : 150;

/* ---- Models ---- */

/* Every value is [batch, length, width]. Nothing has a kink that rounding could cross. */
typedef struct network {
    trial *t;
    int64_t length, width;
    trga_value *ids;
    trga_value *values[MOST_BLOCKS + 1];
    int count;
    int layers;
    trga_value *terms; /* a scalar that the blocks add to, or NULL */
} network;

static int64_t draw(const network *n, int64_t low, int64_t high) {
    return rng_int(&n->t->rng, low, high);
}

static short_text new_name(network *n) {
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "layer%d", n->layers++);
    return name;
}

static trga_value *earlier(const network *n) {
    return n->values[draw(n, 0, n->count - 1)];
}

static trga_value *linear(network *n, trga_value *x, int64_t features) {
    bool no_bias = draw(n, 0, 3) == 0;
    bool transposed = draw(n, 0, 1) == 0;
    return trga_linear(
        x, new_name(n).chars, features,
        TRGA_OPTIONS(trga_linear_options, .no_bias = no_bias, .transposed = transposed));
}

static trga_value *look_up(const network *n) {
    return trga_embedding(n->ids, "words", VOCABULARY, n->width,
                          TRGA_OPTIONS(trga_embedding_options, .init_std = 0.3));
}

static trga_value *tied_head(trga_value *x) {
    return trga_linear(x, "words", VOCABULARY, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
}

static trga_value *perceptron(network *n, trga_value *x) {
    x = trga_gelu(linear(n, x, draw(n, 3, 17)));
    return linear(n, trga_dropout(x, 0.25), n->width);
}

static trga_value *attention(network *n, trga_value *x) {
    int heads = (int)draw(n, 1, 4);
    int64_t inner = 2 * (int64_t)heads;
    trga_value *packed = draw(n, 0, 1) == 0 ? linear(n, x, 3 * inner) : NULL;
    trga_value *parts[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = packed != NULL ? trga_slice(packed, 2, i * inner, (i + 1) * inner, 1)
                                  : linear(n, i == 0 ? x : earlier(n), inner);
    }
    bool causal = n->t->generates || draw(n, 0, 1) == 0;
    x = trga_attention(parts[0], parts[1], parts[2], heads,
                       TRGA_OPTIONS(trga_attention_options, .causal = causal, .dropout = 0.2));
    return linear(n, x, n->width);
}

static trga_value *normalized(network *n, trga_value *x) {
    return trga_layer_norm(x, new_name(n).chars,
                           TRGA_OPTIONS(trga_layer_norm_options, .epsilon = 0.1));
}

static trga_value *shared_layer(network *n, trga_value *x) {
    return trga_tanh(trga_linear(x, "shared", n->width, NULL));
}

static trga_value *tied_words(network *n, trga_value *x) {
    return draw(n, 0, 1) == 0 ? trga_add(x, look_up(n))
                              : linear(n, trga_softmax(tied_head(x), 2), n->width);
}

static trga_value *gated(network *n, trga_value *x) {
    trga_value *gate = trga_sigmoid(linear(n, earlier(n), n->width));
    return trga_mul(linear(n, x, n->width), gate);
}

static trga_value *concatenated(network *n, trga_value *x) {
    trga_value *both[] = {linear(n, x, draw(n, 2, 7)), NULL};
    both[1] = earlier(n);
    return linear(n, trga_tanh(trga_concat(both, 2, 2)), n->width);
}

/* Scalars that come of weights alone, and are used again at the end. */
static trga_value *penalized(network *n, trga_value *x) {
    trga_value *w = trga_parameter(n->t->graph, new_name(n).chars, TRGA_SHAPE(n->width, n->width),
                                   TRGA_INIT_UNIFORM, 0.15);
    trga_value *size = trga_mean(trga_square(w), TRGA_ALL_AXES, false);
    trga_value *centre = trga_mean(w, TRGA_ALL_AXES, false);
    x = trga_add(trga_matmul(trga_add(x, centre), w), size);
    x = linear(n, x, n->width);
    x = trga_add(trga_mul(x, trga_cos(size)), centre);
    n->terms = n->terms != NULL ? trga_add(n->terms, size) : size;
    return x;
}

static trga_value *convolved(network *n, trga_value *x) {
    trga_value *image = trga_reshape(x, TRGA_SHAPE(TRGA_BATCH, LENGTH, 2, n->width / 2));
    int groups = (int)draw(n, 1, 2);
    image = trga_conv2d(image, new_name(n).chars, groups * draw(n, 2, 5), 3,
                        TRGA_OPTIONS(trga_conv2d_options, .padding = {1, 1}, .groups = groups));
    if (draw(n, 0, 2) > 0) {
        image = trga_batch_norm(image, new_name(n).chars,
                                TRGA_OPTIONS(trga_batch_norm_options, .epsilon = 0.2));
    }
    image = trga_avg_pool2d(trga_dropout(trga_tanh(image), 0.2), 3,
                            TRGA_OPTIONS(trga_pool2d_options, .stride = {1, 1}, .padding = {1, 1}));
    return trga_reshape(trga_conv2d(image, new_name(n).chars, LENGTH, 1, NULL),
                        TRGA_SHAPE(TRGA_BATCH, LENGTH, n->width));
}

static trga_value *shared_norm(network *n, trga_value *x) {
    (void)n;
    return trga_batch_norm(x, "norm", TRGA_OPTIONS(trga_batch_norm_options, .epsilon = 0.5));
}

static trga_value *across_positions(network *n, trga_value *x) {
    return trga_transpose(trga_tanh(linear(n, trga_transpose(x, 1, 2), LENGTH)), 1, 2);
}

/* A loss part of the way through, as an auxiliary classifier has. */
static trga_value *classified(network *n, trga_value *x) {
    static const float weights[VOCABULARY] = {1, 2, 0.5F, 1, 3, 1, 0.25F, 1, 2, 1, 4};
    trga_value *logits = draw(n, 0, 1) == 0 ? tied_head(x) : linear(n, x, VOCABULARY);
    trga_value *labels = trial_labels(n->t, TRGA_SHAPE(TRGA_BATCH, LENGTH), VOCABULARY);
    trga_cross_entropy_options options = TRGA_INIT(trga_cross_entropy_options);
    options.label_smoothing = 0.1 * (double)draw(n, 0, 1);
    options.class_weights = draw(n, 0, 1) == 0 ? weights : NULL;
    trga_value *loss = trga_cross_entropy(logits, labels, &options);
    n->terms = n->terms != NULL ? trga_add(n->terms, loss) : loss;
    return x;
}

/* The first CAUSAL_BLOCKS see no later position, and take any length. */
static trga_value *(*const blocks[])(network *n, trga_value *x) = {
    perceptron, attention, normalized, shared_layer, tied_words,       gated,     concatenated,
    penalized,  convolved, convolved,  shared_norm,  across_positions, classified};

enum { CAUSAL_BLOCKS = 8 };

static void choose_recipe(trial *t) {
    if (rng_one_in(&t->rng, 3)) {
        t->recipe = (trga_recipe)TRGA_RECIPE_ADAMW;
        t->recipe.epsilon = 0.1;
    } else {
        t->recipe.momentum = 0.9;
    }
    t->recipe.lr = 0.25;
    t->recipe.weight_decay = 0.01;
    t->recipe.clip_norm = 1;
    t->steps = 2;
}

static trga_value *random_network(trial *t) {
    t->generates = rng_one_in(&t->rng, 4);
    t->length = LENGTH;
    network n = {.t = t, .length = t->generates ? TRGA_SEQUENCE : LENGTH, .count = 1};
    n.width = 2 * draw(&n, 3, 6);
    n.ids = trial_ids(t, TRGA_SHAPE(TRGA_BATCH, n.length), VOCABULARY);
    trga_value *x = n.values[0] = look_up(&n);
    if (t->generates) {
        x = trga_add(x,
                     trga_embedding(trga_positions(t->graph), "places", LENGTH + 3, n.width, NULL));
    }
    for (int64_t left = draw(&n, 2, MOST_BLOCKS); left > 0; left--) {
        x = blocks[draw(&n, 0, (t->generates ? CAUSAL_BLOCKS : COUNT_OF(blocks)) - 1)](&n, x);
        x = draw(&n, 0, 1) == 0 ? trga_add(x, earlier(&n)) : x;
        n.values[n.count++] = x;
    }
    x = trga_linear(x, "head", draw(&n, 1, 5), NULL);
    const char *const patterns[] = {"words.*", "[lsnw]*", "head.*", "*.bias"};
    t->frozen = draw(&n, 0, 3) == 0 ? patterns[draw(&n, 0, COUNT_OF(patterns) - 1)] : NULL;
    assert_ok(trga_graph_status(t->graph));
    trial_adopt_layers(t);
    choose_recipe(t);
    return n.terms != NULL ? trga_add(x, n.terms) : x;
}

/* ---- Grids ---- */

static short_text first_cpus(int count) {
    short_text list = {""};
    text_append(list.chars, sizeof list.chars, "cpu:0-%d", count - 1);
    return list;
}

static grid random_grid(rng *r) {
    for (;;) {
        grid size = {0};
        size.data = (int)rng_int(r, 1, 3);
        size.tensor = (int)rng_int(r, 1, 3);
        size.pipeline = (int)rng_int(r, 1, 4);
        if (grid_ranks(size) > 1 && grid_ranks(size) <= 8) {
            return size;
        }
    }
}

/* Returns whether the model could be divided so. */
static bool check_seed(uint64_t seed, bool in_half) {
    trial t;
    trial_begin(&t, "random network", random_network, seed);
    grid size = random_grid(&t.rng);
    trial_setup whole = {.threads = 1, .micro_batches = (int)rng_int(&t.rng, 1, 5)};
    whole.local_batch_norm = t.graph->norm_count > 0 &&
                             t.rows >= (int64_t)size.data * whole.micro_batches &&
                             rng_one_in(&t.rng, 2);
    short_text few = first_cpus(whole.local_batch_norm ? size.data : 1);
    whole.devices = few.chars;
    if (in_half) {
        whole.precision = rng_one_in(&t.rng, 2) ? TRGA_PRECISION_BF16 : TRGA_PRECISION_FP16;
        whole.level = (trga_level)rng_int(&t.rng, TRGA_O1, TRGA_O3);
    }

    trial_setup divided = whole;
    short_text many = first_cpus(grid_ranks(size));
    divided.devices = many.chars;
    divided.tensor_parallel = size.tensor;
    divided.pipeline_parallel = size.pipeline;
    divided.zero = size.data > 1 ? (int)rng_int(&t.rng, 0, 3) : 0;
    divided.recompute = rng_one_in(&t.rng, 3);

    outcome expected;
    bool can = trial_can_divide(&t, &divided);
    if (can && !trial_run(&expected, &t, &whole)) { /* its output has a loss of the whole batch */
        whole.micro_batches = divided.micro_batches = 1;
        assert_true(trial_run(&expected, &t, &whole));
    }
    if (can && !(in_half ? trial_compare_half : trial_compare)(&t, &expected, &divided)) {
        fail_msg("seed %d differs on %d x %d x %d", (int)seed, size.data, size.tensor,
                 size.pipeline);
    }
    trial_end(&t);
    return can;
}

static void check_seeds(uint64_t count, bool in_half) {
    uint64_t compared = 0;
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        compared += check_seed(seed, in_half);
    }
    assert_true(compared >= count * 3 / 4);
}

TEST(random_models_agree_on_random_grids) {
    check_seeds(seed_count, false);
}

TEST(they_agree_to_its_rounding_in_half_precision_at_every_level) {
    check_seeds((seed_count + 2) / 3, true);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_models_agree_on_random_grids),
        cmocka_unit_test(they_agree_to_its_rounding_in_half_precision_at_every_level),
    };
    first_seed = argc > 1 ? strtoull(argv[1], NULL, 10) : first_seed;
    seed_count = argc > 2 ? strtoull(argv[2], NULL, 10) : seed_count;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
