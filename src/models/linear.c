/* One linear layer on the flattened input, named as a bare nn.Linear is. */
#include "models/architecture.h"

static trga_value *forward(trga_value *x, int64_t outputs, const json_t *settings) {
    (void)settings;
    return trga_linear(trga_flatten(x, 1), "", outputs, NULL);
}

const architecture linear_architecture = {
    .name = "linear",
    .input_name = "input",
    .usual_input = {1, {1024}},
    .usual_outputs = 512,
    .forward = forward,
};
