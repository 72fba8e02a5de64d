/* The table of built-in models. */
#include "models/architecture.h"

#include <string.h>

#include "base/numbers.h"

static const architecture *const architectures[] = {
    &lenet_architecture,          &linear_architecture,   &mlp_architecture,
    &resnet18_architecture,       &resnet34_architecture, &resnet50_architecture,
    &resnet18_small_architecture, &alexnet_architecture,  &bert_architecture,
    &bert_tiny_architecture,      &gpt2_architecture,     &gpt2_tiny_architecture,
};

const char *trga_builtin_model(int index) {
    return index >= 0 && index < COUNT_OF(architectures) ? architectures[index]->name : NULL;
}

const architecture *architecture_find(const char *name) {
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        if (strcmp(name, architectures[i]->name) == 0) {
            return architectures[i];
        }
    }
    return NULL;
}

short_text architecture_names(void) {
    short_text names = {""};
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        text_append(names.chars, sizeof names.chars, "%s%s", i > 0 ? ", " : "",
                    architectures[i]->name);
    }
    return names;
}
