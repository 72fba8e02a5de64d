/* Proofs of the token, and the part of a rank that calls rank 0. */
#include "comm/world/rendezvous.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/system.h"
#include "comm/world/agent_store.h"

#define LONGEST_STEP 3.0 /* seconds for one attempt to connect, or for one reply */
#define LONGEST_PAUSE 0.5

host_name own_host_name(void) {
    host_name name = {""};
    char whole[256] = "";
    (void)gethostname(whole, sizeof whole - 1);
    text_append(name.chars, sizeof name.chars, "%s", whole);
    return name;
}

short_text admission_proof(const char *token, bool of_caller, nonce first, const application *a) {
    uint8_t said[1 + sizeof first + offsetof(application, proof)] = {of_caller};
    memcpy(said + 1, &first, sizeof first);
    memcpy(said + 1 + sizeof first, a, offsetof(application, proof));
    return digest_keyed(token, said, sizeof said);
}

bool proof_matches(const char *shown, size_t size, short_text expected) {
    int difference = size != DIGEST_SHA256;
    for (size_t i = 0; i < size && i < DIGEST_SHA256; i++) {
        difference |= shown[i] ^ expected.chars[i];
    }
    return difference == 0;
}

/* TRGA_ERROR_IO, here and below, is worth another attempt. */
static trga_status apply(channel *c, const invitation *i, double seconds_left) {
    frame f;
    nonce first;
    if (!channel_await(&f, c, LONGEST_STEP) || f.kind != FRAME_CHALLENGE ||
        f.size != sizeof first) {
        return FAIL(TRGA_ERROR_IO, "what listens there is silent, or is not triga");
    }
    memcpy(&first, f.data, sizeof first);
    application a = {.rank = i->rank, .seconds_left = (float)seconds_left, .host = own_host_name()};
    TRY(system_random(&a.challenge, sizeof a.challenge));
    memcpy(a.proof, admission_proof(i->token, true, first, &a).chars, sizeof a.proof);
    channel_send(c, &(frame){FRAME_JOIN, .text = i->job.chars, .data = &a, .size = sizeof a});
    if (!channel_await(&f, c, seconds_left + LONGEST_STEP)) {
        return FAIL(TRGA_ERROR_IO, "it did not answer");
    }
    if (f.kind == FRAME_FAILURE) {
        return FAIL(TRGA_ERROR_RANK, "%s", f.text);
    }
    if (f.kind != FRAME_ADMIT ||
        !proof_matches(f.text, strlen(f.text), admission_proof(i->token, false, first, &a))) {
        return FAIL(TRGA_ERROR_RANK, "what listens at rank 0's address does not know this job's "
                                     "TRIGA_JOB_TOKEN; check MASTER_ADDR and MASTER_PORT");
    }
    c->trusted = true;
    return TRGA_OK;
}

static trga_status attempt(channel *c, const char *host, const invitation *i, double seconds_left) {
    int port = i->port;
    TRY(i->master == FOUND_IN_STORE ? agent_store_look_up(&port, i, LONGEST_STEP) : TRGA_OK);
    TRY(socket_connect(&c->socket, host, port, LONGEST_STEP));
    trga_status status = apply(c, i, seconds_left);
    if (status != TRGA_OK) {
        channel_close(c);
    }
    return status;
}

/* A rank on rank 0's host may have reached it by loopback, which the others cannot. */
static trga_status await_welcome(channel *c, address_text *own, double seconds_left) {
    frame f;
    if (!channel_await(&f, c, seconds_left + LONGEST_STEP)) {
        return FAIL(TRGA_ERROR_RANK, "rank 0 %s while the ranks were joining",
                    c->ended ? "ended" : "fell silent");
    }
    if (f.kind != FRAME_WELCOME) {
        return FAIL(TRGA_ERROR_RANK, "%s", f.text);
    }
    *own = socket_address(c->socket);
    if (address_is_loopback(own->chars)) {
        own->chars[0] = '\0';
        text_append(own->chars, sizeof own->chars, "%s", f.text);
    }
    return TRGA_OK;
}

trga_status rendezvous_call(channel *made, address_text *own, const char *hosts,
                            const invitation *i) {
    double deadline = system_seconds() + i->timeout;
    const char *next = hosts;
    for (int tries = 1;; tries++) {
        char host[sizeof i->host] = "";
        size_t length = strcspn(next, " ");
        text_append(host, sizeof host, "%.*s", (int)length, next);
        next = next[length] != '\0' ? next + length + 1 : hosts;

        trga_status status = attempt(made, host, i, deadline - system_seconds());
        if (status != TRGA_ERROR_IO) {
            TRY(status);
            return await_welcome(made, own, deadline - system_seconds());
        }
        if (system_seconds() >= deadline) {
            return FAIL(
                TRGA_ERROR_RANK,
                "rank 0 did not arrive within %g s (%s); check its address, or raise the timeout",
                i->timeout, trga_error_message());
        }
        (void)sockets_poll(NULL, 0, fmin(0.01 * tries, LONGEST_PAUSE), &(stopwatch){0});
    }
}
