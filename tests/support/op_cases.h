/* The cases of the op harness. Each builds a value from seeded random shapes and settings. */
#ifndef TRIGA_TESTS_OP_CASES_H
#define TRIGA_TESTS_OP_CASES_H

#include "support/trial.h"

typedef struct op_case {
    const char *name;
    trial_case build;
    int seeds;
    bool not_a_gradient; /* how the parameters move is not the slope of the loss */
} op_case;

/* Ends with a NULL name. */
extern const op_case op_cases[];

#endif
