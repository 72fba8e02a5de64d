/* The wire interface: what a module makes of a library of collectives, for the relay to call.
 *
 * It is C and C++, and needs nothing from triga. A wire is given only the relay's own memory. */
#ifndef TRIGA_DEVICE_WIRE_H
#define TRIGA_DEVICE_WIRE_H

#include "triga/tensor.h"

enum { WIRE_MOST_MESSAGES = 64, WIRE_ERROR_SIZE = 400 };

/* One rank's end of a group. One thread uses it at a time. */
typedef struct wire_channel wire_channel;

typedef struct wire_error {
    char text[WIRE_ERROR_SIZE];
} wire_error;

/* As network_group, but it lasts as long as the channel. */
typedef struct wire_group {
    const char *name;
    int serial;
    const int *members;
    int rank, size;
    int world_rank, world_size;
    const char *address;
    trga_status (*put)(const char *key, const void *value, size_t size);
    trga_status (*get)(void *value, size_t *size, const char *key);

    /* For a wire that `polls`, between the polls of a call. False says to give the call up. */
    bool (*pause)(void *user);
    void *user;
} wire_group;

/* A buffer with a run of bytes for each rank. The runs adjoin, in the ranks' order. */
typedef struct wire_parts {
    char *start;
    int *sizes, *offsets;
} wire_parts;

typedef struct wire_message {
    char *start;
    int size;
    int peer;
    bool sends;
} wire_message;

typedef enum wire_verb {
    WIRE_BARRIER,
    WIRE_BROADCAST,  /* `count` bytes of `buffer`, from `root` */
    WIRE_SUM,        /* `count` elements of `buffer`: F32, F64, I32 or I64 */
    WIRE_ALL_GATHER, /* `in`, which has this rank's part already */
    WIRE_ALL_TO_ALL, /* `out` to `in` */
    WIRE_MESSAGES    /* `count` of them, all under way at once */
} wire_verb;

typedef struct wire_call {
    wire_verb verb;
    char *buffer;
    int count;
    trga_dtype dtype;
    int root;
    wire_parts out, in;
    const wire_message *messages;
} wire_call;

/* Any of its functions may block for ever, unless it says otherwise. */
typedef struct wire {
    const char *version; /* these two stay first */
    size_t layout;

    const char *library; /* such as "Open MPI 4.1.4" */

    /* `run` never blocks, but calls `pause`. The library may keep the memory of a call that fails.
     */
    bool polls;

    /* May be NULL. Called once, before the rest and before there are threads for them. */
    void (*prepare)(void);

    wire_channel *(*open)(const wire_group *group, wire_error *error);
    bool (*run)(wire_channel *channel, const wire_call *call, wire_error *error);

    /* Both NULL, or else: the first waits until no rank needs this one's channel any more. The
     * second comes from another thread, returns soon, and fails what it can of the channel's waits.
     */
    void (*linger)(wire_channel *channel);
    void (*interrupt)(wire_channel *channel);

    void (*close)(wire_channel *channel);

    /* May be NULL. All the processes call it, when they are done with the library. */
    void (*end)(void);
} wire;

#define WIRE_LAYOUT (sizeof(wire) + 1000 * sizeof(wire_call) + 1000000 * sizeof(wire_group))

/* A module exports one `wire` of this name. */
#define WIRE_SYMBOL triga_module_wire_1
#define WIRE_SYMBOL_NAME "triga_module_wire_1"

#endif
