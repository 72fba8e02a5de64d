/* The public collectives against closed forms, for any list of devices. */
#ifndef TRIGA_TESTS_COLLECTIVES_H
#define TRIGA_TESTS_COLLECTIVES_H

typedef enum closed_form {
    FORM_BROADCAST,
    FORM_SUM,
    FORM_MAXIMUM,
    FORM_MINIMUM,
    FORM_SCATTER,
    FORM_GATHER,
    FORM_ALL_GATHER,
    FORM_RELAY,
    FORM_COUNT
} closed_form;

/* In every type that can be reduced, for parts that are even, uneven and empty. */
void check_closed_form(const char *devices, closed_form which);

/* Nobody passes one before everybody has reached it. */
void check_barriers(const char *devices);

/* A NaN wins from any rank, and integer sums wrap. */
void check_extremes(const char *devices);

/* A sum of ones counts the ranks. */
void check_census(const char *devices);

#endif
