/* --cluster: hardware that is described, by name or in a file. */
#ifndef TRIGA_CLI_CLUSTER_H
#define TRIGA_CLI_CLUSTER_H

#include "output.h"

/* With `tf32`, that rate takes the place of FP32's. Returns false after printing the error. */
bool cluster_read(trga_cluster *cluster, const char *description, bool tf32);

#endif
