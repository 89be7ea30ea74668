// Stage 6: from a JPEG's luma and chroma to red, green and blue.
#pragma once

#include "picture.h"

// The decoded values of one component: those from `top` and `left` on, of `height` x `width`.
typedef struct {
    uint8_t *values; // With a spare byte before each row.
    ptrdiff_t pitch;
    int top, left, height, width;
    int pixels_down, pixels_across; // That share one value: 1 or 2.
} Plane;

static inline uint8_t *value_at(const Plane *plane, int y, int x) {
    return plane->values + (y - plane->top) * plane->pitch + (x - plane->left);
}

// The pixels of `region`. The planes must cover it, and halved chroma one more value on each side.
bool convert_colour(const Plane planes[3], Rectangle region, Scratch *scratch, Picture *out,
                    bool use_avx2);
