// Stage 2: the compressed data as plain bits, with the place of each restart interval.
//
// In a JPEG the byte 0xFF starts a marker, so each 0xFF of data has a zero stuffed after it. Taking
// those out first lets the bit reader load eight bytes with no test.
#include "unstuff.h"

#include <string.h>

#include "vectors.h"

enum { STUFFED = 0x00, FIRST_RESTART = 0xD0, END_OF_IMAGE = 0xD9 };

// Copies the bytes before the first 0xFF and returns their number. It may copy more, up to `size`.
static size_t copy_run_plain(const uint8_t *from, size_t size, uint8_t *to) {
    const uint8_t *found = memchr(from, 0xFF, size);
    size_t count = found ? (size_t)(found - from) : size;
    memcpy(to, from, count);
    return count;
}

#ifdef HAS_AVX2_FORMS
AVX2 static size_t copy_run_avx2(const uint8_t *from, size_t size, uint8_t *to) {
    size_t at = 0;
    for (; size - at >= 32; at += 32) {
        __m256i bytes = load32(from + at);
        store32(to + at, bytes);
        int found = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
        if (found)
            return at + (size_t)__builtin_ctz((unsigned)found);
    }
    return at + copy_run_plain(from + at, size - at, to + at);
}
#endif

bool unstuff(const uint8_t *scan, size_t size, int intervals, Unstuffed *out, bool use_avx2) {
    // Each interval ends with a marker of two bytes, which bounds what a header can make us hold.
    if (size > UINT32_MAX || (size_t)intervals > size / 2 ||
        !scratch_reserve(&out->bits, size + BITS_SLACK) ||
        !scratch_reserve(&out->starts, ((size_t)intervals + 1) * sizeof(uint32_t)))
        return false;
    uint8_t *bits = out->bits.data;
    uint32_t *starts = (uint32_t *)out->starts.data;
    size_t read = 0, written = 0;
    int ended = 0;
    starts[0] = 0;
    for (;;) {
        size_t run = FORM(copy_run, use_avx2)(scan + read, size - read, bits + written);
        read += run;
        written += run;
        if (size - read < 2)
            return false;
        int code = scan[read + 1];
        if (code == STUFFED) {
            bits[written++] = 0xFF;
            read += 2;
            continue;
        }
        while (code == 0xFF && size - read > 2) // A marker may be padded with these.
            code = scan[++read + 1];
        read += 2;
        starts[++ended] = (uint32_t)written;
        if (ended == intervals) {
            memset(bits + written, 0, BITS_SLACK);
            return code == END_OF_IMAGE;
        }
        if (code != FIRST_RESTART + (ended - 1) % 8)
            return false;
    }
}
