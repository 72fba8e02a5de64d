/* The INPUTs of `triga predict`: texts themselves, files, or standard input. */
#ifndef TRIGA_CLI_INPUTS_H
#define TRIGA_CLI_INPUTS_H

#include "flags.h"

/* Makes an INPUT of `-` the name of a file with all of standard input. Returns false after printing
 * why not. */
bool inputs_take_standard_input(settings *flags);

/* For a model of text. Returns false after printing why the inputs, or the flags that go with them,
 * are refused. */
bool inputs_are_texts(bool *texts, const settings *flags);

#endif
