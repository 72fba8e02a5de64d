/* Trains a small GPT on the bytes of a verse, and has it recite the verse from its first words. */
#include <stdio.h>
#include <stdlib.h>
#include <triga/triga.h>

enum { VOCABULARY = 128, CONTEXT = 32, WIDTH = 32, HEADS = 2 };

static const char VERSE[] = "Three horses pull one chariot. The first takes a share of the data, "
                            "the second of each layer, the third of the depth.";

enum { LENGTH = sizeof VERSE };

static void check(trga_status status) {
    if (status != TRGA_OK) {
        (void)fprintf(stderr, "transformer: %s\n", trga_error_message());
        exit(EXIT_FAILURE);
    }
}

static trga_value *block(trga_value *x) {
    trga_value *h = trga_layer_norm(x, "attention_norm", NULL);
    h = trga_attention(trga_linear(h, "query", WIDTH, NULL), trga_linear(h, "key", WIDTH, NULL),
                       trga_linear(h, "value", WIDTH, NULL), HEADS,
                       TRGA_OPTIONS(trga_attention_options, .causal = true));
    x = trga_add(x, trga_linear(h, "mix", WIDTH, NULL));
    h = trga_gelu(trga_linear(trga_layer_norm(x, "mlp_norm", NULL), "up", 4 * WIDTH, NULL));
    return trga_add(x, trga_linear(h, "down", WIDTH, NULL));
}

/* The last layer has the name of the embedding, so the two share their weight. */
static void define_transformer(trga_graph *graph) {
    trga_shape tokens = TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE);
    trga_value *ids = trga_input(graph, "ids", TRGA_I64, tokens);
    trga_value *next = trga_target(graph, "next", TRGA_I64, tokens);
    const trga_embedding_options *small = TRGA_OPTIONS(trga_embedding_options, .init_std = 0.1);
    trga_value *x =
        trga_add(trga_embedding(ids, "token", VOCABULARY, WIDTH, small),
                 trga_embedding(trga_positions(graph), "position", CONTEXT, WIDTH, small));
    x = trga_layer_norm(block(x), "norm", NULL);
    x = trga_linear(x, "token", VOCABULARY, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, next, NULL));
}

/* Sample `index` is the window that starts at that byte and wraps around, and the same moved on by
 * one. */
static bool read_window(void *const *fields, int64_t index, int64_t epoch, void *user) {
    (void)epoch;
    (void)user;
    for (int i = 0; i < CONTEXT; i++) {
        ((int64_t *)fields[0])[i] = (unsigned char)VERSE[(index + i) % LENGTH];
        ((int64_t *)fields[1])[i] = (unsigned char)VERSE[(index + i + 1) % LENGTH];
    }
    return true;
}

/* The verse's NUL ends it. */
static bool print_token(int64_t id, void *stream) {
    return id != 0 && fputc((int)id, stream) != EOF;
}

int main(void) {
    trga_field fields[] = {
        TRGA_FIELD(.name = "ids", .dtype = TRGA_I64, .shape = TRGA_SHAPE(CONTEXT)),
        TRGA_FIELD(.name = "next", .is_target = true, .dtype = TRGA_I64,
                   .shape = TRGA_SHAPE(CONTEXT))};
    trga_dataset *data = NULL;
    check(trga_dataset_from_callback(&data, fields, 2, LENGTH, read_window, NULL));

    trga_graph *graph = NULL;
    trga_model *model = NULL;
    check(trga_graph_create(&graph));
    define_transformer(graph);
    check(trga_model_create(&model, graph, NULL));

    trga_recipe recipe = TRGA_RECIPE_ADAMW;
    recipe.batch_size = 16;
    recipe.steps = 400;
    recipe.lr = 0.01;
    recipe.schedule = TRGA_SCHEDULE_COSINE;
    check(trga_fit(NULL, model, data, &recipe, NULL));

    int64_t prompt[sizeof "Three" - 1];
    size_t count = sizeof prompt / sizeof *prompt;
    for (size_t i = 0; i < count; i++) {
        prompt[i] = putchar(VERSE[i]);
    }
    check(trga_generate(model, prompt, (int64_t)count, print_token, stdout,
                        TRGA_OPTIONS(trga_generate_options, .max_tokens = LENGTH)));
    putchar('\n');

    trga_model_free(model);
    trga_graph_free(graph);
    trga_dataset_free(data);
    return EXIT_SUCCESS;
}
