// Stage 3: lookup tables for a JPEG's Huffman codes.
//
// A symbol is a code, then `size` more bits that give a coefficient. An AC symbol also advances the
// place in its block of 64 coefficients, or ends the block. Decoding is a chain in which each
// lookup waits for the one before, so the tables settle as many symbols in one lookup as they can.
#pragma once

#include "header.h"

// The bits that index each table. Larger tables would not stay in the first-level cache.
#define SYMBOL_BITS 9
#define PAIR_BITS 10
#define LEAP_BITS 11

#define LAST_PLACE 63
// Added to an advance by the symbol that ends a block.
#define END_OF_BLOCK 128
// The advance of a Pair or Leap that settles nothing. From any place it reaches the last.
#define UNSETTLED LAST_PLACE

// One symbol. `bits` counts its code and its value, and is 0 if the code is not in the table.
typedef struct {
    _Alignas(4) uint8_t bits;
    uint8_t size, advance;
} Symbol;

// Up to two AC symbols. The first lies whole within the index, so its value is known. Of the last,
// the index holds only the code and the sign: its value is `(the bits & mask) + bias`.
typedef struct {
    _Alignas(8) uint8_t bits;
    uint8_t advance, first_advance;
    int8_t first_value;
    uint16_t mask;
    int16_t bias;
} Pair;

// All the AC symbols whose codes lie within the index, for a block that is only passed over.
typedef struct {
    _Alignas(2) uint8_t bits;
    uint8_t advance;
} Leap;

typedef struct {
    Symbol symbols[1 << SYMBOL_BITS];
    // For longer codes, by length: the first 16 bits that are past them, and the number of a code's
    // symbol less the code.
    uint32_t limits[17];
    int32_t offsets[17];
    // The table as the file stated it. The next file often has the same, and then it is kept.
    uint8_t source[16 + 256];
    int source_size;
    bool is_ac;
} Codes;

typedef struct {
    Codes codes;
    Pair pairs[1 << PAIR_BITS];
    Leap leaps[1 << LEAP_BITS];
    bool has_leaps;
} AcCodes;

// Both are false if the table is not a valid prefix code. A new table has a `source_size` of 0.
bool prepare_dc(Codes *table, TableSource source);
bool prepare_ac(AcCodes *table, TableSource source, bool needs_leaps);

// The symbol whose code starts these 16 bits and is longer than SYMBOL_BITS.
Symbol long_symbol(const Codes *table, uint32_t bits);
