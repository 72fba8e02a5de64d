/* Tells whether the INPUTs of `triga predict` are texts themselves, or name files. */
#ifndef TRIGA_CLI_INPUTS_H
#define TRIGA_CLI_INPUTS_H

#include "flags.h"

/* For a model of text. Returns false after printing why the inputs, or the flags that go with them,
 * are refused. */
bool inputs_are_texts(bool *texts, const settings *flags);

#endif
