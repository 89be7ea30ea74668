// Stage 4: from bits to the coefficients of blocks, or past blocks that are not needed.
#pragma once

#include "huffman.h"
#include "idct.h"

#define MOST_BLOCKS_IN_MCU 6

// The place in a BlockPair's first block of each coefficient, in the order of the file.
extern const uint8_t ZIGZAG[64];

typedef struct {
    uint64_t buffer;     // The next bits, from the top.
    const uint8_t *next; // The first byte that `count` leaves out.
    unsigned count;
} BitReader;

// One block of an MCU.
typedef struct {
    const Codes *dc;
    const AcCodes *ac;
    int component;
    // That of MCU n is block `first + n * step` of `row`.
    BlockPair *row;
    int first, step;
} BlockPlan;

typedef struct {
    BitReader reader;
    const uint8_t *end;      // Of the current restart interval.
    uint16_t predictions[3]; // Each component's latest DC value.
    BlockPlan blocks[MOST_BLOCKS_IN_MCU];
    int block_count;
} Entropy;

void begin_interval(Entropy *entropy, const uint8_t *start, const uint8_t *end);

// The bits of the interval that have not been read. It is negative if the data ran out.
int64_t bits_left(const Entropy *entropy);

// Both take `count` MCUs of the current interval, and are false if those are damaged. `read_mcus`
// numbers them from `first`, and needs their blocks to be zero.
bool read_mcus(Entropy *entropy, int first, int count, bool use_avx2);
bool skip_mcus(Entropy *entropy, int count, bool use_avx2);
