/* The transport between ranks that are threads of one process.
 *
 * It has no thread of its own, which would compete with the ranks for cores. Starting a collective
 * only posts it. Once all its ranks have posted it, those of them that are waiting in `finish` move
 * its chunks, for all the ranks. So a rank that is behind is never held up, and its collectives are
 * done by the ranks that are ahead. Who moves a chunk has no effect on its bits. */
#ifndef TRIGA_COMM_THREADS_H
#define TRIGA_COMM_THREADS_H

#include "device/communicator.h"

extern const transport transport_threads;

typedef struct thread_group thread_group;

/* One rank per device. A rank waits `timeout` seconds for another, and never spins if `crowded`. */
trga_status thread_group_create(thread_group **created, const device *const *devices, int size,
                                double timeout, bool crowded);
void thread_group_free(thread_group *group);

communicator *thread_group_communicator(thread_group *group, int rank);

/* For a group of some of a team's ranks: has messages name a rank by its number in the team. */
void thread_group_number(thread_group *group, int rank, int number);

/* For ranks whose data another transport carries. */

/* Returns once the others have made the same call, or fails as the collective would; moves nothing.
 */
trga_status thread_group_agree(communicator *c, stream *s, const collective *what);

/* After this the group's first failure is final, as it is for that transport: no reset clears it.
 */
lifeline thread_group_lifeline(communicator *c);

/* Says that a rank will make no more calls, and how it ended; for a failure, this thread's message
 * says why. No rank touches its memory afterwards. */
void thread_group_leave(communicator *c, stream *s, trga_status status);

/* After all the ranks have left: returns the first failure, and readies the group for more calls.
 * If that was a rank's own, the message is as it left it, after its name if `name_the_rank`. */
trga_status thread_group_reset(thread_group *group, bool name_the_rank);

#endif
