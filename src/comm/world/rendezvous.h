/* How the ranks of a job find and recognise each other. Rank 0 challenges every caller, which
 * answers with a challenge of its own, so the token is proved both ways and never sent. */
#ifndef TRIGA_COMM_WORLD_RENDEZVOUS_H
#define TRIGA_COMM_WORLD_RENDEZVOUS_H

#include "comm/world/channel.h"
#include "comm/world/launchers.h"
#include "comm/world/sockets.h"

typedef struct nonce {
    uint8_t bytes[16];
} nonce;

typedef struct host_name {
    char chars[64];
} host_name;

host_name own_host_name(void);

/* A caller's answer to the challenge. */
typedef struct application {
    nonce challenge;
    int32_t rank;
    float seconds_left; /* of its timeout */
    host_name host;
    char proof[64]; /* of all the above */
} application;

/* What the caller, or else rank 0, shows to prove that it has the token. */
short_text admission_proof(const char *token, bool of_caller, nonce first, const application *a);

/* Takes the same time wherever they differ. */
bool proof_matches(const char *shown, size_t size, short_text expected);

/* A rank that rank 0 has admitted. */
typedef struct guest {
    channel channel;
    host_name host;
} guest;

/* Rank 0's part: fills `guests` from 1 on, which come as NO_CHANNEL. Both parts give the address by
 * which the other ranks reach this one. */
trga_status lobby_gather(guest *guests, address_text *own, int listener, const invitation *i);

/* The others' part. Rank 0 is at one of `hosts`, which are separated by spaces. */
trga_status rendezvous_call(channel *made, address_text *own, const char *hosts,
                            const invitation *i);

#endif
