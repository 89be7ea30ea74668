// Stage 5: from a block's coefficients to its 8 x 8 values, or to fewer.
#pragma once

#include "picture.h"

// Two blocks that lie side by side. A row of both fills one vector.
typedef struct {
    _Alignas(32) int16_t values[8 * 16];
} BlockPair;

// A block's first coefficient. Its rows are 16 values apart.
static inline int16_t *block_in(BlockPair *row, int number) {
    return row[(unsigned)number / 2].values + (unsigned)number % 2 * 8;
}

// Turns a row of `count` blocks into `side` x `side` values each, and leaves the blocks zero.
// `side` is 8, 4, 2 or 1. An odd count is rounded up. False if a coefficient is larger than any
// picture gives, where decoders differ in how they overflow.
bool inverse_dct(BlockPair *row, int count, const BlockPair *quantization, int side, uint8_t *out,
                 ptrdiff_t pitch, bool use_avx2);
