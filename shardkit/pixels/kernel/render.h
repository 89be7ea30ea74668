// One sample's way through all the stages, from a JPEG or raw pixels to its place in a batch.
#pragma once

#include "jpeg.h"
#include "normalize.h"
#include "resize.h"

// Sides up to this leave room for all the arithmetic on them in an int.
#define LONGEST_RENDERED_SIDE (1 << 24)

// A JPEG file if `height` is 0, and otherwise RGB triples in C order.
typedef struct {
    const uint8_t *bytes;
    size_t size;
    int height, width;
} Image;

// One sample's geometry: take a region, resize a box within it, flip, then transpose.
typedef struct {
    Rectangle region;
    Box box;
    int height, width;
    bool flips_rows, flips_columns, transposes;
} Cut;

// Room for one result, in C order.
typedef struct {
    uint8_t *bytes;
    int height, width;
} Target;

// What holds for all the samples of a call.
typedef struct {
    NumberType type;     // UINT8 for pixels as they are, or a float for normalised ones.
    bool channels_first; // Only for floats.
    float mean[3], std[3];
    bool may_reduce; // Whether a JPEG may be made smaller in the DCT domain.
    bool use_avx2;
} Settings;

typedef struct Renderer Renderer;

// NULL if memory ran out. A renderer serves one thread.
Renderer *renderer_new(const Settings *settings);
void renderer_free(Renderer *renderer);

// With no cut, the whole image is taken. False if the kernel does not decode this file, if the file
// is damaged, if the image, the cut and the target do not fit each other, or if memory ran out.
bool render(Renderer *renderer, Image image, const Cut *cut, Target target);
