// Stage 7: antialiased resizing.
#pragma once

#include "picture.h"

// A part of a picture, whose sides need not lie between pixels.
typedef struct {
    double top, left, bottom, right;
} Box;

typedef struct {
    Scratch filters[2], strip, result;
} Resizer;

void resizer_free(Resizer *resizer);

// Resizes a box that lies within the picture. Pixels around the box count as far as the filter
// reaches. False if memory ran out.
bool resize(Resizer *resizer, const Picture *in, Box box, int height, int width, Picture *out,
            bool use_avx2);
