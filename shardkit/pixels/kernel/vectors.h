// What the AVX2 forms of the routines share.
//
// A routine called NAME_avx2 gives the same bits as NAME_plain beside it. Only those functions are
// compiled for AVX2, so one build runs on any x86-64 processor.
#pragma once

#include <stdbool.h>

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
// Before a short loop in plain C that the compiler should turn into vectors, and not unroll first.
#define KEEP_AS_LOOP _Pragma("GCC unroll 1")

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define HAS_AVX2_FORMS
#define AVX2 __attribute__((target("avx2,bmi,bmi2,f16c")))

// The form of a routine to call.
#define FORM(name, use_avx2) ((use_avx2) ? name##_avx2 : name##_plain)

static inline bool processor_has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

AVX2 INLINE __m256i load32(const void *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

AVX2 INLINE void store32(void *to, __m256i value) {
    _mm256_storeu_si256((__m256i *)to, value);
}

// Sixteen bytes into each half of a vector.
AVX2 INLINE __m256i load_halves(const void *low, const void *high) {
    return _mm256_loadu2_m128i((const __m128i *)high, (const __m128i *)low);
}

AVX2 INLINE void store_halves(void *low, void *high, __m256i value) {
    _mm256_storeu2_m128i((__m128i *)high, (__m128i *)low, value);
}

// Transposes the 8 x 8 16-bit values in each half of eight vectors.
AVX2 INLINE void transpose_words(__m256i rows[8]) {
    __m256i twos[8], fours[8];
    for (int i = 0; i < 8; i += 2) {
        twos[i] = _mm256_unpacklo_epi16(rows[i], rows[i + 1]);
        twos[i + 1] = _mm256_unpackhi_epi16(rows[i], rows[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = 0; j < 2; j++) {
            fours[i + 2 * j] = _mm256_unpacklo_epi32(twos[i + j], twos[i + j + 2]);
            fours[i + 2 * j + 1] = _mm256_unpackhi_epi32(twos[i + j], twos[i + j + 2]);
        }
    for (int i = 0; i < 4; i++) {
        rows[2 * i] = _mm256_unpacklo_epi64(fours[i], fours[i + 4]);
        rows[2 * i + 1] = _mm256_unpackhi_epi64(fours[i], fours[i + 4]);
    }
}

#else

#define FORM(name, use_avx2) ((void)(use_avx2), name##_plain)

static inline bool processor_has_avx2(void) {
    return false;
}

#endif
