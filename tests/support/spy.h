/* Watches the kernels of every back end, for the rest of the process.
 *
 * In a program all temporaries share one arena, where a stray access goes unseen. Under the spy
 * each launch gets its operands in allocations of their exact size, badly aligned, with its
 * outputs and workspace full of NaN; and it fails if it changes an input. */
#ifndef TRIGA_TESTS_SPY_H
#define TRIGA_TESTS_SPY_H

#include "graph/op.h"

void spy_install(void);

/* Whether a device of this kind has launched the op, alone or fused. */
bool spy_saw(const char *kind, const op *operation);

#endif
