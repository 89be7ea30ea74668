// Stage 9: `(value - mean) / std`, from stored numbers to floats in one pass.
#pragma once

#include "picture.h"

// The types whose every value is exact in single precision.
typedef enum { UINT8, INT8, UINT16, INT16, FLOAT16, FLOAT32 } NumberType;

static inline size_t size_of_number(NumberType type) {
    static const size_t SIZES[] = {1, 1, 2, 2, 2, 4};
    return SIZES[type];
}

// Figures that repeat along a row: one for a plane, or one for each interleaved channel.
#define LONGEST_PERIOD 64
typedef struct {
    float mean[8 * LONGEST_PERIOD], std[8 * LONGEST_PERIOD];
    size_t length; // A whole number of periods, and of vectors.
} Figures;

void repeat_figures(const float *mean, const float *std, int period, Figures *out);

// The arithmetic is in single precision, and gives NumPy's bits. `out_type` is FLOAT32 or FLOAT16.
// `out` may be `in` if their types are the same.
void normalize_row(const void *in, NumberType in_type, size_t count, const Figures *figures,
                   void *out, NumberType out_type, bool use_avx2);

// Numbers in C order, with the axes before and after the channels each taken as one.
typedef struct {
    const void *numbers;
    NumberType type;
    size_t outer, channels, inner;
} Array;

// `mean` and `std` have a value for each channel.
void normalize_array(Array array, const float *mean, const float *std, void *out,
                     NumberType out_type, bool use_avx2);
