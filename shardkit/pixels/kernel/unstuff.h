// Stage 2: the compressed data as plain bits, with the place of each restart interval.
#pragma once

#include "picture.h"

// Zeros after the bits: more than the longest MCU, so that a reader checks its place once an MCU.
#define BITS_SLACK 2048

typedef struct {
    Scratch bits;
    Scratch starts; // A uint32_t for each interval, and one for the end of the last.
} Unstuffed;

// False unless the scan has just `intervals` intervals, rightly numbered, and then the end marker.
bool unstuff(const uint8_t *scan, size_t size, int intervals, Unstuffed *out, bool use_avx2);
