/* The communicators of the groups that a partition makes of a team's ranks. */
#ifndef TRIGA_RUNTIME_SUBGROUPS_H
#define TRIGA_RUNTIME_SUBGROUPS_H

#include "runtime/team.h"

typedef struct subgroups subgroups;

/* Sets every rank's `groups`. After a failure too, they are to be freed. */
trga_status subgroups_create(subgroups **created, team *t, const partition *p, bool crowded);
void subgroups_free(subgroups *s);

/* A trga_rank_fn, for all the ranks to run before they use their groups. */
trga_status subgroups_connect(trga_comm *comm, void *groups);

/* As thread_group_leave and thread_group_reset. Both accept NULL. */
void subgroups_leave(subgroups *s, trga_comm *comm, trga_status status);
void subgroups_reset(subgroups *s);

#endif
