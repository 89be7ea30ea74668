// Stage 8: moving pixels without changing them, between planes and RGB triples, and in flips.
#include "arrange.h"

#include "vectors.h"

static void split_plain(const uint8_t *restrict triples, int count, uint8_t *const rows[3]) {
    uint8_t *restrict red = rows[0], *restrict green = rows[1], *restrict blue = rows[2];
    for (int x = 0; x < count; x++) {
        red[x] = triples[3 * x];
        green[x] = triples[3 * x + 1];
        blue[x] = triples[3 * x + 2];
    }
}

static void interleave_plain(const uint8_t *const rows[3], int count, uint8_t *restrict triples) {
    const uint8_t *red = rows[0], *green = rows[1], *blue = rows[2];
    for (int x = 0; x < count; x++) {
        triples[3 * x] = red[x];
        triples[3 * x + 1] = green[x];
        triples[3 * x + 2] = blue[x];
    }
}

static void reverse_plain(uint8_t *row, int count) {
    for (int left = 0, right = count - 1; left < right; left++, right--) {
        uint8_t held = row[left];
        row[left] = row[right];
        row[right] = held;
    }
}

#ifdef HAS_AVX2_FORMS
// Sixteen triples fill three vector halves. Byte n of half h belongs to channel (n + h) % 3, so
// each channel has its 16 values at 16 different n. One shuffle therefore puts a channel in order,
// and selecting every third byte does the rest.

// Byte n comes from `parts[(n + turn) % 3]`.
AVX2 INLINE __m256i every_third(__m256i a, __m256i b, __m256i c, int turn) {
    static const int8_t THIRDS[] = {-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0};
    const int8_t *of_b = THIRDS + (turn + 2) % 3, *of_c = THIRDS + (turn + 1) % 3;
    __m256i two = _mm256_blendv_epi8(a, b, load_halves(of_b, of_b));
    return _mm256_blendv_epi8(two, c, load_halves(of_c, of_c));
}

// A row's last step overlaps the one before it, so that it ends where the row does.
AVX2 static void split_avx2(const uint8_t *restrict triples, int count, uint8_t *const rows[3]) {
    static const uint8_t PLACE_OF_VALUE[3][16] = {
        {0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13},
        {1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14},
        {2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15},
    };
    if (count < 32) {
        split_plain(triples, count, rows);
        return;
    }
    for (int next = 0; next < count; next += 32) {
        int x = smaller(next, count - 32);
        __m256i halves[3];
        for (int h = 0; h < 3; h++)
            halves[h] = load_halves(triples + 3 * x + 16 * h, triples + 3 * x + 16 * h + 48);
        for (int c = 0; c < 3; c++) {
            __m256i mixed = every_third(halves[0], halves[2], halves[1], (3 - c) % 3);
            __m256i order = load_halves(PLACE_OF_VALUE[c], PLACE_OF_VALUE[c]);
            store32(rows[c] + x, _mm256_shuffle_epi8(mixed, order));
        }
    }
}

AVX2 static void interleave_avx2(const uint8_t *const rows[3], int count,
                                 uint8_t *restrict triples) {
    static const uint8_t VALUE_AT_PLACE[3][16] = {
        {0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5},
        {5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10},
        {10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15},
    };
    if (count < 32) {
        interleave_plain(rows, count, triples);
        return;
    }
    for (int next = 0; next < count; next += 32) {
        int x = smaller(next, count - 32);
        __m256i placed[3];
        for (int c = 0; c < 3; c++) {
            __m256i order = load_halves(VALUE_AT_PLACE[c], VALUE_AT_PLACE[c]);
            placed[c] = _mm256_shuffle_epi8(load32(rows[c] + x), order);
        }
        for (int h = 0; h < 3; h++)
            store_halves(triples + 3 * x + 16 * h, triples + 3 * x + 16 * h + 48,
                         every_third(placed[0], placed[1], placed[2], h));
    }
}

AVX2 static void reverse_avx2(uint8_t *row, int count) {
    static const uint8_t BACKWARDS[16] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    __m256i order = load_halves(BACKWARDS, BACKWARDS);
    for (; count >= 32; row += 16, count -= 32) {
        uint8_t *last = row + count - 16;
        store_halves(last, row, _mm256_shuffle_epi8(load_halves(row, last), order));
    }
    reverse_plain(row, count);
}
#endif

void split_row(const uint8_t *triples, int count, uint8_t *const rows[3], bool use_avx2) {
    FORM(split, use_avx2)(triples, count, rows);
}

void interleave_row(const uint8_t *const rows[3], int count, uint8_t *triples, bool use_avx2) {
    FORM(interleave, use_avx2)(rows, count, triples);
}

void mirror(const Picture *picture, bool use_avx2) {
    for (int plane = 0; plane < distinct_planes(picture); plane++)
        for (int y = 0; y < picture->height; y++)
            FORM(reverse, use_avx2)(picture->planes[plane] + y * picture->pitch, picture->width);
}

void turn_over(Picture *picture) {
    for (int plane = 0; plane < 3; plane++)
        picture->planes[plane] += (picture->height - 1) * picture->pitch;
    picture->pitch = -picture->pitch;
}

bool transpose(const Picture *in, Scratch *scratch, Picture *out) {
    enum { BAND = 32 }; // Rows whose lines stay in the cache while their columns are read.
    int planes = distinct_planes(in), height = in->height, width = in->width;
    if (!picture_reserve(out, scratch, width, height, planes))
        return false;
    ptrdiff_t pitch = in->pitch;
    for (int plane = 0; plane < planes; plane++)
        for (int top = 0; top < height; top += BAND)
            for (int x = 0; x < width; x++) {
                const uint8_t *column = in->planes[plane] + x;
                uint8_t *row = out->planes[plane] + x * out->pitch;
                for (int y = top; y < smaller(top + BAND, height); y++)
                    row[y] = column[y * pitch];
            }
    return true;
}
