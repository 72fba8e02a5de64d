/* A rank's end of the control plane. Its thread keeps up the heartbeat and hears of failures,
 * whatever the rank is busy with. Any thread may call these. */
#ifndef TRIGA_COMM_WORLD_TETHER_H
#define TRIGA_COMM_WORLD_TETHER_H

#include "comm/world/channel.h"

typedef struct tether tether;

/* Takes over the channel, unless it fails. */
trga_status tether_start(tether **started, channel *to_hub, double timeout);
void tether_free(tether *t);

/* Sends a frame that has no reply. */
trga_status tether_tell(tether *t, const frame *f);

/* Sends one and waits for the result. `*size` is the room in `result`, and then its size. */
trga_status tether_ask(void *result, size_t *size, tether *t, frame question, double patience);

void tether_count_work(tether *t);

/* The world's failure, if any. `waiting` says that this rank is waiting for others. */
trga_status tether_check(tether *t, bool waiting);

/* Reports this thread's message as a FRAME_FAILURE or FRAME_SUSPECT, and returns the first cause.
 */
trga_status tether_report(tether *t, frame_kind kind);

#endif
