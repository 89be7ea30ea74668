// Stage 7: antialiased resizing.
//
// The filter is Pillow's bilinear one: a triangle that widens as the picture shrinks. Sixteen rows
// of the result are made at a time. The first pass blends source rows into a strip that it stores
// by columns, so that the second pass too blends whole vectors. The strip keeps 8 bits of fraction,
// which holds the result within one level of Pillow's, though Pillow takes the axes the other way.
#include "resize.h"

#include "vectors.h"

#define STRIP 16
#define WEIGHT_SUM 65535
// Vectors cut each product to 16 bits. Past this many taps the cuts could add up to a level.
#define MOST_CUT_TAPS 64

// Output n is the sum of `taps` inputs from `firsts[n]` on, each times its weight. The outputs are
// padded to a multiple of STRIP.
typedef struct {
    int taps, outputs;
    int32_t *firsts;
    uint32_t *weights; // In both halves of the word, so that one load spreads it over a vector.
} Filter;

typedef struct {
    _Alignas(32) uint16_t values[STRIP];
} Column;

void resizer_free(Resizer *resizer) {
    scratch_free(&resizer->filters[0]);
    scratch_free(&resizer->filters[1]);
    scratch_free(&resizer->strip);
    scratch_free(&resizer->result);
}

static double triangle(double distance) {
    double height = 1 - __builtin_fabs(distance);
    return (height + __builtin_fabs(height)) / 2;
}

// Running sums are rounded, and not the weights, so that these add up exactly.
static void weigh(double first_distance, double step, int taps, uint32_t *weights) {
    double total = 0, sum = 0;
    for (int tap = 0; tap < taps; tap++)
        total += triangle(first_distance + tap * step);
    double scale = WEIGHT_SUM / total;
    uint32_t given = 0;
    for (int tap = 0; tap < taps; tap++) {
        sum += triangle(first_distance + tap * step);
        uint32_t reached = (uint32_t)(sum * scale + 0.5);
        weights[tap] = (reached - given) * 0x10001;
        given = reached;
    }
}

static bool make_filter(Scratch *scratch, int inputs, double start, double end, int outputs,
                        Filter *filter) {
    double scale = (end - start) / outputs, reach = scale > 1 ? scale : 1;
    int taps = (int)(2 * reach);
    taps = smaller(taps < 2 * reach ? taps + 1 : taps, inputs);
    size_t padded = (size_t)round_up(outputs, STRIP);
    if (!scratch_reserve(scratch, padded * ((size_t)taps + 1) * sizeof(uint32_t)))
        return false;
    *filter =
        (Filter){taps, (int)padded, (int32_t *)scratch->data, (uint32_t *)scratch->data + padded};
    for (int n = 0; n < filter->outputs; n++) {
        double centre = start + (smaller(n, outputs - 1) + 0.5) * scale;
        int first = filter->firsts[n] = clamp((int)(centre - reach + 0.5), 0, inputs - taps);
        weigh((first + 0.5 - centre) / reach, 1 / reach, taps, filter->weights + n * taps);
    }
    return true;
}

// What a sum loses on average when its products are cut. Sums start with it.
INLINE uint16_t expected_loss(int taps) {
    return (uint16_t)(taps > MOST_CUT_TAPS ? 1 : taps / 2);
}

// Inputs are bytes in the first pass and columns in the second. Both are taken with 8 bits of
// fraction.
INLINE uint16_t input_at(const void *inputs, bool are_bytes, int n) {
    return are_bytes ? (uint16_t)(((const uint8_t *)inputs)[n] << 8)
                     : ((const uint16_t *)inputs)[n];
}

// Blends STRIP neighbouring inputs with those that lie multiples of `step` bytes further on.
INLINE Column blend_plain(const uint8_t *inputs, bool are_bytes, ptrdiff_t step,
                          const uint32_t *weights, int taps) {
    Column sums;
    for (int n = 0; n < STRIP; n++)
        sums.values[n] = expected_loss(taps);
    if (taps <= MOST_CUT_TAPS) {
        for (int tap = 0; tap < taps; tap++, inputs += step) {
            uint16_t weight = (uint16_t)weights[tap];
            KEEP_AS_LOOP
            for (int n = 0; n < STRIP; n++)
                sums.values[n] +=
                    (uint16_t)((uint32_t)input_at(inputs, are_bytes, n) * weight >> 16);
        }
        return sums;
    }
    uint32_t whole[STRIP] = {0};
    for (int tap = 0; tap < taps; tap++, inputs += step) {
        KEEP_AS_LOOP
        for (int n = 0; n < STRIP; n++)
            whole[n] += input_at(inputs, are_bytes, n) * (weights[tap] >> 16);
    }
    for (int n = 0; n < STRIP; n++)
        sums.values[n] += (uint16_t)(whole[n] >> 16);
    return sums;
}

// Takes the values of two rows in turn.
INLINE void interleave_tile(const Column *restrict in, Column *restrict out) {
    for (int row = 0; row < STRIP; row++) {
        const Column *upper = in + row / 2, *lower = upper + STRIP / 2;
        int first = row % 2 * STRIP / 2;
        KEEP_AS_LOOP
        for (int n = 0; n < STRIP / 2; n++) {
            out[row].values[2 * n] = upper->values[first + n];
            out[row].values[2 * n + 1] = lower->values[first + n];
        }
    }
}

// In four rounds of interleaving, which compilers turn into vectors.
static void transpose_tile(Column tile[STRIP]) {
    Column other[STRIP];
    for (int round = 0; round < 4; round += 2) {
        interleave_tile(tile, other);
        interleave_tile(other, tile);
    }
}

// The strip for the outputs from `top` on.
static void blend_down_plain(const uint8_t *plane, ptrdiff_t pitch, int width, const Filter *filter,
                             int top, Column *strip) {
    for (int left = 0; left < width; left += STRIP) {
        for (int row = 0; row < STRIP; row++) {
            const uint8_t *inputs = plane + filter->firsts[top + row] * pitch + left;
            const uint32_t *weights = filter->weights + (top + row) * filter->taps;
            strip[left + row] = blend_plain(inputs, true, pitch, weights, filter->taps);
        }
        transpose_tile(strip + left);
    }
}

static void blend_across_plain(const Column *strip, const Filter *filter, uint8_t *restrict out,
                               ptrdiff_t pitch) {
    for (int left = 0; left < filter->outputs; left += STRIP) {
        Column tile[STRIP];
        for (int x = 0; x < STRIP; x++) {
            const uint8_t *inputs = (const uint8_t *)(strip + filter->firsts[left + x]);
            const uint32_t *weights = filter->weights + (left + x) * filter->taps;
            tile[x] = blend_plain(inputs, false, sizeof(Column), weights, filter->taps);
        }
        transpose_tile(tile);
        for (int row = 0; row < STRIP; row++) {
            KEEP_AS_LOOP
            for (int x = 0; x < STRIP; x++)
                out[row * pitch + left + x] = (uint8_t)((uint16_t)(tile[row].values[x] + 128) >> 8);
        }
    }
}

#ifdef HAS_AVX2_FORMS
// A vector's halves hold two rows that lie eight apart, and so come out as a column's halves.
AVX2 INLINE void blend_down_with(int taps, const uint8_t *plane, ptrdiff_t pitch, int width,
                                 const Filter *filter, int top, Column *strip) {
    __m256i weights[8 * MOST_CUT_TAPS], zero = _mm256_setzero_si256();
    const uint8_t *starts[STRIP];
    for (int row = 0; row < STRIP; row++)
        starts[row] = plane + filter->firsts[top + row] * pitch;
    const uint32_t *upper = filter->weights + top * taps, *lower = upper + 8 * taps;
    for (int n = 0; n < 8 * taps; n++)
        weights[n] = _mm256_set_m128i(_mm_set1_epi32((int)lower[n]), _mm_set1_epi32((int)upper[n]));

    for (int x = 0; x < width; x += STRIP) {
        __m256i sums[2][8]; // Of the left eight columns, and of the right.
        for (int row = 0; row < 8; row++) {
            __m256i left = _mm256_set1_epi16((int16_t)expected_loss(taps)), right = left;
            for (int tap = 0; tap < taps; tap++) {
                ptrdiff_t at = tap * pitch + x;
                __m256i in = load_halves(starts[row] + at, starts[row + 8] + at);
                __m256i weight = weights[row * taps + tap];
                left = _mm256_add_epi16(left,
                                        _mm256_mulhi_epu16(_mm256_unpacklo_epi8(zero, in), weight));
                right = _mm256_add_epi16(
                    right, _mm256_mulhi_epu16(_mm256_unpackhi_epi8(zero, in), weight));
            }
            sums[0][row] = left;
            sums[1][row] = right;
        }
        for (int side = 0; side < 2; side++) {
            transpose_words(sums[side]);
            for (int n = 0; n < 8; n++)
                store32(&strip[x + 8 * side + n], sums[side][n]);
        }
    }
}

AVX2 INLINE __m256i blend_columns(int taps, const Column *strip, const Filter *filter, int x) {
    const uint32_t *weights = filter->weights + x * taps;
    const Column *in = strip + filter->firsts[x];
    __m256i sum = _mm256_set1_epi16((int16_t)(expected_loss(taps) + 128));
    for (int tap = 0; tap < taps; tap++) {
        __m256i weight = _mm256_set1_epi32((int)weights[tap]);
        sum = _mm256_add_epi16(sum, _mm256_mulhi_epu16(load32(in + tap), weight));
    }
    return sum;
}

// Two neighbouring pixels make a word, so transposing words gives rows of sixteen pixels.
AVX2 INLINE void blend_across_with(int taps, const Column *strip, const Filter *filter,
                                   uint8_t *out, ptrdiff_t pitch) {
    for (int x = 0; x < filter->outputs; x += STRIP) {
        __m256i words[8];
        for (int n = 0; n < 8; n++) {
            __m256i even = _mm256_srli_epi16(blend_columns(taps, strip, filter, x + 2 * n), 8);
            __m256i odd = blend_columns(taps, strip, filter, x + 2 * n + 1);
            words[n] = _mm256_or_si256(even, _mm256_and_si256(odd, _mm256_set1_epi16(-256)));
        }
        transpose_words(words);
        for (int row = 0; row < 8; row++)
            store_halves(out + row * pitch + x, out + (row + 8) * pitch + x, words[row]);
    }
}

// The usual numbers of taps are compiled as constants, which unrolls their loops.
AVX2 static void blend_down_avx2(const uint8_t *plane, ptrdiff_t pitch, int width,
                                 const Filter *filter, int top, Column *strip) {
    if (filter->taps == 2)
        blend_down_with(2, plane, pitch, width, filter, top, strip);
    else if (filter->taps == 3)
        blend_down_with(3, plane, pitch, width, filter, top, strip);
    else if (filter->taps == 4)
        blend_down_with(4, plane, pitch, width, filter, top, strip);
    else if (filter->taps <= MOST_CUT_TAPS)
        blend_down_with(filter->taps, plane, pitch, width, filter, top, strip);
    else
        blend_down_plain(plane, pitch, width, filter, top, strip);
}

AVX2 static void blend_across_avx2(const Column *strip, const Filter *filter, uint8_t *out,
                                   ptrdiff_t pitch) {
    if (filter->taps == 2)
        blend_across_with(2, strip, filter, out, pitch);
    else if (filter->taps == 3)
        blend_across_with(3, strip, filter, out, pitch);
    else if (filter->taps == 4)
        blend_across_with(4, strip, filter, out, pitch);
    else if (filter->taps <= MOST_CUT_TAPS)
        blend_across_with(filter->taps, strip, filter, out, pitch);
    else
        blend_across_plain(strip, filter, out, pitch);
}
#endif

bool resize(Resizer *resizer, const Picture *in, Box box, int height, int width, Picture *out,
            bool use_avx2) {
    Filter down, across;
    int planes = distinct_planes(in);
    if (!make_filter(&resizer->filters[0], in->height, box.top, box.bottom, height, &down) ||
        !make_filter(&resizer->filters[1], in->width, box.left, box.right, width, &across) ||
        !scratch_reserve(&resizer->strip, (size_t)round_up(in->width, STRIP) * sizeof(Column)) ||
        !picture_reserve(out, &resizer->result, down.outputs, width, planes))
        return false;
    out->height = height;
    Column *strip = (Column *)resizer->strip.data;
    for (int plane = 0; plane < planes; plane++)
        for (int top = 0; top < height; top += STRIP) {
            uint8_t *rows = out->planes[plane] + top * out->pitch;
            FORM(blend_down, use_avx2)(in->planes[plane], in->pitch, in->width, &down, top, strip);
            FORM(blend_across, use_avx2)(strip, &across, rows, out->pitch);
        }
    return true;
}
