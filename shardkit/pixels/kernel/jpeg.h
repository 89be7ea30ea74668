// Decoding the part of a JPEG that a crop needs: stages 2 to 6, over the MCUs under the crop.
#pragma once

#include "colour.h"
#include "entropy.h"
#include "unstuff.h"

// MCUs that are read before they are transformed. So few leave the Huffman tables in the cache.
#define MCUS_AT_ONCE 8

// What is reused from file to file. Make one with `decoder_init`.
typedef struct {
    Codes dc_tables[TABLE_SLOTS];
    AcCodes ac_tables[TABLE_SLOTS];
    BlockPair quantization[3];
    BlockPair rows[4][MCUS_AT_ONCE]; // Up to two of luma, and one for each chroma.
    Unstuffed unstuffed;
    Scratch planes[3], rgb;
} Decoder;

void decoder_init(Decoder *decoder);
void decoder_free(Decoder *decoder);

// The pixels of a region of the picture, which is first made 1, 2, 4 or 8 times smaller. The region
// is in those smaller pixels and must lie within them. False if what was read is damaged or
// doubtful, or if memory ran out.
bool decode_region(Decoder *decoder, const Header *header, Rectangle region, int reduction,
                   Picture *out, bool use_avx2);
