// Stage 9: `(value - mean) / std`, from stored numbers to floats in one pass.
#include "normalize.h"

#include <string.h>

#include "vectors.h"

void repeat_figures(const float *mean, const float *std, int period, Figures *out) {
    out->length = 8 * (size_t)period;
    for (int n = 0; n < 8 * period; n++) {
        out->mean[n] = mean[n % period];
        out->std[n] = std[n % period];
    }
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// A half has 5 bits of exponent where a float has 8, and 13 bits less of fraction.
#define EXPONENT_GAP ((127u - 15u) << 23)
#define HALF_INFINITY 0x7C00u
#define SMALLEST_NORMAL_HALF 0x0400u

INLINE float from_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = half & 0x7FFFu;
    if (size < SMALLEST_NORMAL_HALF)
        return float_of(sign | bits_of((float)size * 0x1p-24f));
    uint32_t gap = size < HALF_INFINITY ? EXPONENT_GAP : 2 * EXPONENT_GAP;
    return float_of(sign | ((size << 13) + gap));
}

// Rounds to the nearest, and ties to even.
INLINE uint16_t to_half(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000, size = bits_of(value) & 0x7FFFFFFF;
    if (value != value)
        return (uint16_t)(sign | HALF_INFINITY | 0x200 | (size >> 13 & 0x3FF));
    if (float_of(size) >= 0x1p16f)
        return (uint16_t)(sign | HALF_INFINITY);
    if (float_of(size) < 0x1p-14f) // Floats near 0.5 have the spacing of these, so adding rounds.
        return (uint16_t)(sign | (bits_of(float_of(size) + 0.5f) - bits_of(0.5f)));
    uint32_t is_odd = size >> 13 & 1;
    return (uint16_t)(sign | (size - EXPONENT_GAP + 0xFFF + is_odd) >> 13);
}

INLINE float load_number(const void *in, NumberType type, size_t n) {
    switch (type) {
    case UINT8:
        return ((const uint8_t *)in)[n];
    case INT8:
        return ((const int8_t *)in)[n];
    case UINT16:
        return ((const uint16_t *)in)[n];
    case INT16:
        return ((const int16_t *)in)[n];
    case FLOAT16:
        return from_half(((const uint16_t *)in)[n]);
    default:
        return ((const float *)in)[n];
    }
}

// The numbers from `first` on, of which the first takes the figures at `phase`.
INLINE void normalize_from(size_t first, size_t phase, const void *in, NumberType in_type,
                           size_t count, const Figures *figures, void *out, NumberType out_type) {
    for (size_t n = first; n < count; n++) {
        float value = (load_number(in, in_type, n) - figures->mean[phase]) / figures->std[phase];
        if (out_type == FLOAT16)
            ((uint16_t *)out)[n] = to_half(value);
        else
            ((float *)out)[n] = value;
        phase = phase + 1 == figures->length ? 0 : phase + 1;
    }
}

static void normalize_plain(const void *in, NumberType in_type, size_t count,
                            const Figures *figures, void *out, NumberType out_type) {
    normalize_from(0, 0, in, in_type, count, figures, out, out_type);
}

#ifdef HAS_AVX2_FORMS
AVX2 INLINE __m256 load_eight(const void *in, NumberType type, size_t n) {
    const void *at = (const uint8_t *)in + n * size_of_number(type);
    switch (type) {
    case UINT8:
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(at)));
    case INT8:
        return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(at)));
    case UINT16:
        return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(at)));
    case INT16:
        return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128(at)));
    case FLOAT16:
        return _mm256_cvtph_ps(_mm_loadu_si128(at));
    default:
        return _mm256_loadu_ps(at);
    }
}

AVX2 INLINE void normalize_with(const void *in, NumberType in_type, size_t count,
                                const Figures *figures, void *out, NumberType out_type) {
    size_t n = 0, phase = 0, length = figures->length;
    for (; n + 8 <= count; n += 8) {
        __m256 values = load_eight(in, in_type, n);
        values = _mm256_sub_ps(values, _mm256_loadu_ps(figures->mean + phase));
        values = _mm256_div_ps(values, _mm256_loadu_ps(figures->std + phase));
        if (out_type == FLOAT16)
            _mm_storeu_si128((__m128i *)((uint16_t *)out + n),
                             _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        else
            _mm256_storeu_ps((float *)out + n, values);
        phase = phase + 8 == length ? 0 : phase + 8;
    }
    normalize_from(n, phase, in, in_type, count, figures, out, out_type);
}

// The types of pixels are compiled as constants, which takes the branches out of their loops.
AVX2 static void normalize_avx2(const void *in, NumberType in_type, size_t count,
                                const Figures *figures, void *out, NumberType out_type) {
    if (in_type == UINT8 && out_type == FLOAT16)
        normalize_with(in, UINT8, count, figures, out, FLOAT16);
    else if (in_type == UINT8)
        normalize_with(in, UINT8, count, figures, out, FLOAT32);
    else
        normalize_with(in, in_type, count, figures, out, out_type);
}
#endif

void normalize_row(const void *in, NumberType in_type, size_t count, const Figures *figures,
                   void *out, NumberType out_type, bool use_avx2) {
    FORM(normalize, use_avx2)(in, in_type, count, figures, out, out_type);
}

void normalize_array(Array array, const float *mean, const float *std, void *out,
                     NumberType out_type, bool use_avx2) {
    Figures figures;
    if (array.inner == 1 && array.channels <= LONGEST_PERIOD) { // The channels are interleaved.
        repeat_figures(mean, std, (int)array.channels, &figures);
        normalize_row(array.numbers, array.type, array.outer * array.channels, &figures, out,
                      out_type, use_avx2);
        return;
    }
    for (size_t channel = 0; channel < array.channels; channel++) {
        repeat_figures(mean + channel, std + channel, 1, &figures);
        for (size_t outer = 0; outer < array.outer; outer++) {
            size_t first = (outer * array.channels + channel) * array.inner;
            normalize_row((const uint8_t *)array.numbers + first * size_of_number(array.type),
                          array.type, array.inner, &figures,
                          (uint8_t *)out + first * size_of_number(out_type), out_type, use_avx2);
        }
    }
}
