// Stage 5: from a block's coefficients to its 8 x 8 values, or to fewer.
//
// The full transform is the factorisation of Loeffler, Ligtenberg and Moschytz in the fixed-point
// steps of libjpeg's accurate method: constants of 13 bits, columns first, and two extra bits kept
// between the passes. Equal steps are what makes the pixels equal. Sums that libjpeg-turbo's
// vector code holds in 16 bits are held so here too.
#include "idct.h"

#include <string.h>

#include "vectors.h"

#define COLUMN_SHIFT 11
#define ROW_SHIFT 18
// Coefficients of 8-bit pictures stay within 1024, and half a quantization step.
#define COEFFICIENT_BOUND 4096

// Each is what two inputs contribute to one sum, in 8192ths.
typedef struct {
    int16_t first, second;
} Factors;

static const Factors EVEN_OUTER = {10703, 4433}, EVEN_INNER = {4433, -10704}; // Of inputs 2 and 6.
// Of the sums of inputs 7 and 3, and of 5 and 1.
static const Factors SHARED_A = {-6436, 9633}, SHARED_B = {9633, 6437};
static const Factors ODD_0 = {-7373, 4926}, ODD_3 = {-4927, -7373};   // Of inputs 7 and 1.
static const Factors ODD_1 = {-20995, 4177}, ODD_2 = {-4176, -20995}; // Of inputs 5 and 3.

INLINE int32_t combine(int16_t a, int16_t b, Factors factors) {
    return a * factors.first + b * factors.second;
}

// Sums wrap as those of vectors do.
INLINE int16_t descale(uint32_t sum, int shift) {
    return (int16_t)clamp((int32_t)sum >> shift, INT16_MIN, INT16_MAX);
}

INLINE uint8_t to_pixel(int16_t value) {
    return to_byte((int16_t)(value + 128));
}

// Transforms each of the sixteen columns.
INLINE void transform_plain(const BlockPair *restrict pair, int shift, BlockPair *restrict out) {
    KEEP_AS_LOOP
    for (int x = 0; x < 16; x++) {
        int16_t in[8];
        for (int y = 0; y < 8; y++)
            in[y] = pair->values[16 * y + x];
        int32_t half = 1 << (shift - 1);
        int32_t sum = (int16_t)(in[0] + in[4]) * 8192 + half;
        int32_t difference = (int16_t)(in[0] - in[4]) * 8192 + half;
        int32_t outer = combine(in[2], in[6], EVEN_OUTER),
                inner = combine(in[2], in[6], EVEN_INNER);
        int32_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

        int16_t sum73 = (int16_t)(in[7] + in[3]), sum51 = (int16_t)(in[5] + in[1]);
        int32_t a = combine(sum73, sum51, SHARED_A), b = combine(sum73, sum51, SHARED_B);
        int32_t odd[4] = {combine(in[7], in[1], ODD_0) + b, combine(in[5], in[3], ODD_1) + a,
                          combine(in[5], in[3], ODD_2) + b, combine(in[7], in[1], ODD_3) + a};
        for (int y = 0; y < 4; y++) {
            out->values[16 * y + x] = descale((uint32_t)even[y] + (uint32_t)odd[y], shift);
            out->values[16 * (7 - y) + x] = descale((uint32_t)even[y] - (uint32_t)odd[y], shift);
        }
    }
}

// Takes the values of two rows in turn. Three such rounds transpose both blocks.
INLINE void interleave_rows(const BlockPair *restrict in, BlockPair *restrict out) {
    for (int row = 0; row < 4; row++)
        for (int block = 0; block < 16; block += 8) {
            int16_t both[16];
            KEEP_AS_LOOP
            for (int x = 0; x < 8; x++) {
                both[2 * x] = in->values[16 * row + block + x];
                both[2 * x + 1] = in->values[16 * (row + 4) + block + x];
            }
            memcpy(out->values + 32 * row + block, both, 8 * sizeof *both);
            memcpy(out->values + 32 * row + 16 + block, both + 8, 8 * sizeof *both);
        }
}

// Transforms the columns of `pair`, and leaves the results in it as rows.
INLINE void transform_and_transpose(BlockPair *pair, int shift) {
    BlockPair other;
    transform_plain(pair, shift, &other);
    interleave_rows(&other, pair);
    interleave_rows(pair, &other);
    interleave_rows(&other, pair);
}

// Scales the coefficients of the first `rows` rows. False if one is out of bounds.
INLINE bool dequantize(BlockPair *restrict pair, const BlockPair *restrict steps, int rows) {
    uint16_t seen = 0;
    KEEP_AS_LOOP
    for (int n = 0; n < 16 * rows; n++) {
        pair->values[n] = (int16_t)(pair->values[n] * steps->values[n]);
        seen |= (uint16_t)(pair->values[n] + COEFFICIENT_BOUND);
    }
    return seen < 2 * COEFFICIENT_BOUND;
}

static bool full_size_plain(BlockPair *row, int pairs, const BlockPair *quantization,
                            uint8_t *restrict out, ptrdiff_t pitch) {
    bool in_bounds = true;
    for (BlockPair *pair = row; pair < row + pairs; pair++, out += 16) {
        in_bounds &= dequantize(pair, quantization, 8);
        transform_and_transpose(pair, COLUMN_SHIFT);
        transform_and_transpose(pair, ROW_SHIFT);
        for (int y = 0; y < 8; y++) {
            KEEP_AS_LOOP
            for (int x = 0; x < 16; x++)
                out[y * pitch + x] = to_pixel(pair->values[16 * y + x]);
        }
    }
    memset(row, 0, (size_t)pairs * sizeof *row);
    return in_bounds;
}

#ifdef HAS_AVX2_FORMS
// `inputs` holds the two in turn.
AVX2 INLINE __m256i combine_avx2(__m256i inputs, Factors factors) {
    uint32_t both = (uint16_t)factors.first | (uint32_t)(uint16_t)factors.second << 16;
    return _mm256_madd_epi16(inputs, _mm256_set1_epi32((int32_t)both));
}

AVX2 INLINE __m256i in_turn(__m256i a, __m256i b, int half) {
    return half ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

// Transforms the columns of two blocks, four columns of each at a time.
AVX2 INLINE void transform_avx2(__m256i rows[8], int shift) {
    __m256i sum04 = _mm256_add_epi16(rows[0], rows[4]);
    __m256i difference04 = _mm256_sub_epi16(rows[0], rows[4]);
    __m256i sum73 = _mm256_add_epi16(rows[7], rows[3]), sum51 = _mm256_add_epi16(rows[5], rows[1]);
    // The rounding rides along as a second input.
    __m256i rounding = _mm256_set1_epi16((int16_t)(1 << (shift - 11)));
    Factors with_rounding = {8192, 1024};
    __m256i results[2][8];
    for (int half = 0; half < 2; half++) {
        __m256i sum = combine_avx2(in_turn(sum04, rounding, half), with_rounding);
        __m256i difference = combine_avx2(in_turn(difference04, rounding, half), with_rounding);
        __m256i in26 = in_turn(rows[2], rows[6], half);
        __m256i outer = combine_avx2(in26, EVEN_OUTER), inner = combine_avx2(in26, EVEN_INNER);
        __m256i even[4] = {_mm256_add_epi32(sum, outer), _mm256_add_epi32(difference, inner),
                           _mm256_sub_epi32(difference, inner), _mm256_sub_epi32(sum, outer)};

        __m256i sums = in_turn(sum73, sum51, half);
        __m256i a = combine_avx2(sums, SHARED_A), b = combine_avx2(sums, SHARED_B);
        __m256i in71 = in_turn(rows[7], rows[1], half), in53 = in_turn(rows[5], rows[3], half);
        __m256i odd[4] = {_mm256_add_epi32(combine_avx2(in71, ODD_0), b),
                          _mm256_add_epi32(combine_avx2(in53, ODD_1), a),
                          _mm256_add_epi32(combine_avx2(in53, ODD_2), b),
                          _mm256_add_epi32(combine_avx2(in71, ODD_3), a)};
        for (int y = 0; y < 4; y++) {
            results[half][y] = _mm256_srai_epi32(_mm256_add_epi32(even[y], odd[y]), shift);
            results[half][7 - y] = _mm256_srai_epi32(_mm256_sub_epi32(even[y], odd[y]), shift);
        }
    }
    for (int y = 0; y < 8; y++)
        rows[y] = _mm256_packs_epi32(results[0][y], results[1][y]);
}

// Writes two blocks that are given by columns. They are transposed as bytes, which halves the work.
AVX2 INLINE void store_columns(const __m256i columns[8], uint8_t *out, ptrdiff_t pitch) {
    __m256i bytes[4], twos[4], fours[4];
    for (int x = 0; x < 4; x++) {
        __m256i packed = _mm256_packs_epi16(columns[x], columns[x + 4]);
        bytes[x] = _mm256_xor_si256(packed, _mm256_set1_epi8(-128));
    }
    for (int i = 0; i < 2; i++) {
        twos[i] = _mm256_unpacklo_epi8(bytes[2 * i], bytes[2 * i + 1]);
        twos[i + 2] = _mm256_unpackhi_epi8(bytes[2 * i], bytes[2 * i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        fours[i] = _mm256_unpacklo_epi16(twos[2 * i], twos[2 * i + 1]);
        fours[i + 2] = _mm256_unpackhi_epi16(twos[2 * i], twos[2 * i + 1]);
    }
    for (int i = 0; i < 2; i++, out += 4 * pitch) {
        __m256i upper = _mm256_unpacklo_epi32(fours[2 * i], fours[2 * i + 1]);
        __m256i lower = _mm256_unpackhi_epi32(fours[2 * i], fours[2 * i + 1]);
        store_halves(out, out + pitch, _mm256_permute4x64_epi64(upper, 0xD8));
        store_halves(out + 2 * pitch, out + 3 * pitch, _mm256_permute4x64_epi64(lower, 0xD8));
    }
}

AVX2 static bool full_size_avx2(BlockPair *row, int pairs, const BlockPair *quantization,
                                uint8_t *out, ptrdiff_t pitch) {
    __m256i seen = _mm256_setzero_si256(), bound = _mm256_set1_epi16(COEFFICIENT_BOUND);
    for (BlockPair *pair = row; pair < row + pairs; pair++, out += 16) {
        __m256i rows[8];
        for (int y = 0; y < 8; y++) {
            int16_t *values = pair->values + 16 * y;
            rows[y] = _mm256_mullo_epi16(load32(values), load32(quantization->values + 16 * y));
            seen = _mm256_or_si256(seen, _mm256_add_epi16(rows[y], bound));
            store32(values, _mm256_setzero_si256());
        }
        transform_avx2(rows, COLUMN_SHIFT);
        transpose_words(rows);
        transform_avx2(rows, ROW_SHIFT);
        store_columns(rows, out, pitch);
    }
    return _mm256_testz_si256(seen, _mm256_set1_epi16(-2 * COEFFICIENT_BOUND));
}
#endif

// The transform of `side` points, scaled by 8192 like the full one.
INLINE void transform_reduced(const int32_t in[4], int side, int32_t out[4]) {
    if (side == 1) {
        out[0] = in[0] * 8192;
    } else if (side == 2) {
        out[0] = (in[0] + in[1]) * 8192;
        out[1] = (in[0] - in[1]) * 8192;
    } else {
        int32_t sum = (in[0] + in[2]) * 8192, difference = (in[0] - in[2]) * 8192;
        int32_t outer = in[1] * EVEN_OUTER.first + in[3] * EVEN_OUTER.second;
        int32_t inner = in[1] * EVEN_INNER.first + in[3] * EVEN_INNER.second;
        out[0] = sum + outer;
        out[1] = difference + inner;
        out[2] = difference - inner;
        out[3] = sum - outer;
    }
}

// Shrinks in the DCT domain: only the lowest `side` frequencies of each axis are transformed.
INLINE bool reduced(BlockPair *row, int pairs, const BlockPair *quantization, int side,
                    uint8_t *out, ptrdiff_t pitch) {
    for (int pair = 0; pair < pairs; pair++)
        if (!dequantize(row + pair, quantization, side))
            return false;
    for (int number = 0; number < 2 * pairs; number++, out += side) {
        const int16_t *block = block_in(row, number);
        int32_t between[4][4], line[4], result[4];
        for (int x = 0; x < side; x++) {
            for (int y = 0; y < side; y++)
                line[y] = block[16 * y + x];
            transform_reduced(line, side, result);
            for (int y = 0; y < side; y++)
                between[y][x] = (result[y] + (1 << (COLUMN_SHIFT - 1))) >> COLUMN_SHIFT;
        }
        for (int y = 0; y < side; y++) {
            transform_reduced(between[y], side, result);
            for (int x = 0; x < side; x++)
                out[y * pitch + x] =
                    to_pixel((int16_t)((result[x] + (1 << (ROW_SHIFT - 1))) >> ROW_SHIFT));
        }
    }
    memset(row, 0, (size_t)pairs * sizeof *row);
    return true;
}

bool inverse_dct(BlockPair *row, int count, const BlockPair *quantization, int side, uint8_t *out,
                 ptrdiff_t pitch, bool use_avx2) {
    int pairs = divide_up(count, 2);
    switch (side) { // Each case is compiled for its own constant.
    case 1:
        return reduced(row, pairs, quantization, 1, out, pitch);
    case 2:
        return reduced(row, pairs, quantization, 2, out, pitch);
    case 4:
        return reduced(row, pairs, quantization, 4, out, pitch);
    default:
        return FORM(full_size, use_avx2)(row, pairs, quantization, out, pitch);
    }
}
