/* Products that run on oneDNN, which is a module. See docs/cpu.md for which those are. */
#ifndef TRIGA_BACKENDS_CPU_LENDING_H
#define TRIGA_BACKENDS_CPU_LENDING_H

#include "backends/cpu/kernel.h"

typedef struct lent_product lent_product;

/* `*lent` is NULL if the node is to stay with its own kernel, which has been prepared. Otherwise
 * this replaces the planning's workspace and method. */
trga_status lent_product_plan(lent_product **lent, cpu_planning *p, policy when);

trga_status lent_product_run(const lent_product *lent, const cpu_call *call);
void lent_product_discard(const lent_product *lent);

/* Whether the module is there and loads. */
bool lending_is_possible(void);

#endif
