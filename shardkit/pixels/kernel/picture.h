// The picture that the stages hand to one another, and the memory that holds it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes that may be read and written after each row, so that vector loops need no last case.
#define ROW_SLACK 64

typedef struct {
    int top, left, bottom, right;
} Rectangle;

// A plane each for red, green and blue. In a grey picture all three are the same memory.
typedef struct {
    uint8_t *planes[3];
    ptrdiff_t pitch;
    int height, width;
} Picture;

// Memory that grows to the largest size asked of it, and is reused from sample to sample.
typedef struct {
    uint8_t *data;
    size_t size;
} Scratch;

// Makes room for `size` bytes, aligned to 64. What the scratch held is lost.
bool scratch_reserve(Scratch *scratch, size_t size);
void scratch_free(Scratch *scratch);

// Lays out a picture of 1 or 3 distinct planes in a scratch.
bool picture_reserve(Picture *picture, Scratch *scratch, int height, int width, int planes);

static inline int distinct_planes(const Picture *picture) {
    return picture->planes[0] == picture->planes[1] ? 1 : 3;
}

static inline int smaller(int a, int b) {
    return a < b ? a : b;
}

static inline int larger(int a, int b) {
    return a > b ? a : b;
}

static inline int clamp(int value, int low, int high) {
    return smaller(larger(value, low), high);
}

// In 16 bits, which lets compilers take twice the values at a time.
static inline uint8_t to_byte(int16_t value) {
    value = value < 0 ? 0 : value;
    return (uint8_t)(value > 255 ? 255 : value);
}

static inline int divide_up(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int round_up(int value, int step) {
    return divide_up(value, step) * step;
}
