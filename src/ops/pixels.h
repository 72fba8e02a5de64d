/* Images that reach a device as bytes, which are a quarter of the traffic of floats. */
#ifndef TRIGA_OPS_PIXELS_H
#define TRIGA_OPS_PIXELS_H

#include "graph/op.h"
#include "ops/pixel_scale.h"

/* (U8 [batch, ...]) -> F32. Its attribute is a pixel_scale. */
extern const op op_scale_pixels;

#endif
