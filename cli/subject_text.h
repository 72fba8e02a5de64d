/* The steps of subject_begin that concern a model of text. */
#ifndef TRIGA_CLI_SUBJECT_TEXT_H
#define TRIGA_CLI_SUBJECT_TEXT_H

#include "subject.h"

/* Refuses the flags for text, which the model does not read. */
bool subject_refuse_text_flags(const subject *opened, settings *flags);

/* Before the model is opened, whose vocabulary it sizes: the tokenizer that --tokenizer names, or
 * that comes with --weights, if any. */
bool subject_open_given_tokenizer(subject *opened, const settings *flags);

/* Once the model is open: its tokenizer, and the length and columns to read text with. */
bool subject_settle_text(subject *opened, const settings *flags);

/* Outside training, if samples may be longer than any that the finished model has seen. */
void subject_warn_of_new_positions(const subject *opened);

#endif
