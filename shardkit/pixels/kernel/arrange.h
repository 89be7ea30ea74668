// Stage 8: moving pixels without changing them, between planes and RGB triples, and in flips.
#pragma once

#include "picture.h"

// `count` RGB triples into a row of each plane, and back. No byte past the triples is touched.
void split_row(const uint8_t *triples, int count, uint8_t *const rows[3], bool use_avx2);
void interleave_row(const uint8_t *const rows[3], int count, uint8_t *triples, bool use_avx2);

// Swaps left and right, in place.
void mirror(const Picture *picture, bool use_avx2);

// Swaps top and bottom. No pixel moves: the picture is read backwards.
void turn_over(Picture *picture);

// False if memory ran out.
bool transpose(const Picture *in, Scratch *scratch, Picture *out);
