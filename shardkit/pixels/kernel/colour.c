// Stage 6: from a JPEG's luma and chroma to red, green and blue.
//
// Halved chroma is blended 3 to 1 with its nearest neighbour on each halved axis, and the colours
// follow the JFIF equations in 16-bit fixed point. Both round as libjpeg does.
#include "colour.h"

#include "vectors.h"

// What is added before the division by 16, for even and odd pixels. They differ, to cancel out.
typedef struct {
    int16_t even, odd;
} Rounding;

static const Rounding ONE_AXIS = {4, 8}, BOTH_AXES = {8, 7};

// The equations' factors less a whole number each, so that they fit 16 bits.
#define RED_OF_CR 13173    // (1.402 - 1) * 2^15
#define GREEN_OF_CB -22554 // -0.34414 * 2^16
#define GREEN_OF_CR 18734  // (-0.71414 + 1) * 2^16
#define BLUE_OF_CB -7471   // (1.772 - 2) * 2^15

// libjpeg repeats chroma rows of no more values than this, and does not blend them.
#define LONGEST_UNBLENDED 2

// Makes two pixels of each of `count` values. It reads one value before the rows and one after.
static void upsample_plain(const uint8_t *near, const uint8_t *far, int count, Rounding rounding,
                           uint8_t *restrict out) {
    for (int x = 0; x < count; x++) {
        int before = 3 * near[x - 1] + far[x - 1], after = 3 * near[x + 1] + far[x + 1];
        int own = 3 * (3 * near[x] + far[x]);
        out[2 * x] = (uint8_t)((uint16_t)(own + before + rounding.even) >> 4);
        out[2 * x + 1] = (uint8_t)((uint16_t)(own + after + rounding.odd) >> 4);
    }
}

static void to_rgb_plain(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, int count,
                         uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue) {
    for (int x = 0; x < count; x++) {
        int16_t u = (int16_t)(cb[x] - 128), v = (int16_t)(cr[x] - 128);
        int to_red = v + ((v * RED_OF_CR + 16384) >> 15);
        int to_green = -v + ((u * GREEN_OF_CB + v * GREEN_OF_CR + 32768) >> 16);
        int to_blue = 2 * u + ((u * BLUE_OF_CB + 16384) >> 15);
        red[x] = to_byte((int16_t)(luma[x] + to_red));
        green[x] = to_byte((int16_t)(luma[x] + to_green));
        blue[x] = to_byte((int16_t)(luma[x] + to_blue));
    }
}

#ifdef HAS_AVX2_FORMS
AVX2 INLINE __m256i thrice_plus(__m256i tripled, __m256i added) {
    return _mm256_add_epi16(_mm256_add_epi16(tripled, tripled), _mm256_add_epi16(tripled, added));
}

AVX2 INLINE __m256i blend_rows(const uint8_t *near, const uint8_t *far) {
    return thrice_plus(_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)near)),
                       _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)far)));
}

AVX2 static void upsample_avx2(const uint8_t *near, const uint8_t *far, int count,
                               Rounding rounding, uint8_t *restrict out) {
    for (int x = 0; x < count; x += 16) {
        __m256i own = thrice_plus(blend_rows(near + x, far + x), _mm256_set1_epi16(rounding.even));
        __m256i even = _mm256_add_epi16(own, blend_rows(near + x - 1, far + x - 1));
        __m256i odd = _mm256_add_epi16(own, blend_rows(near + x + 1, far + x + 1));
        odd = _mm256_add_epi16(odd, _mm256_set1_epi16((int16_t)(rounding.odd - rounding.even)));
        odd = _mm256_slli_epi16(_mm256_srli_epi16(odd, 4), 8);
        store32(out + 2 * x, _mm256_or_si256(_mm256_srli_epi16(even, 4), odd));
    }
}

AVX2 INLINE void words_to_rgb(__m256i luma, __m256i cb, __m256i cr, __m256i rgb[3]) {
    __m256i u = _mm256_sub_epi16(cb, _mm256_set1_epi16(128));
    __m256i v = _mm256_sub_epi16(cr, _mm256_set1_epi16(128));
    __m256i red = _mm256_mulhrs_epi16(v, _mm256_set1_epi16(RED_OF_CR));
    __m256i blue = _mm256_mulhrs_epi16(u, _mm256_set1_epi16(BLUE_OF_CB));
    __m256i factors =
        _mm256_unpacklo_epi16(_mm256_set1_epi16(GREEN_OF_CB), _mm256_set1_epi16(GREEN_OF_CR));
    __m256i half = _mm256_set1_epi32(32768);
    __m256i low = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpacklo_epi16(u, v), factors), half);
    __m256i high = _mm256_add_epi32(_mm256_madd_epi16(_mm256_unpackhi_epi16(u, v), factors), half);
    __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
    rgb[0] = _mm256_add_epi16(_mm256_add_epi16(luma, v), red);
    rgb[1] = _mm256_add_epi16(_mm256_sub_epi16(luma, v), green);
    rgb[2] = _mm256_add_epi16(_mm256_add_epi16(luma, u), _mm256_add_epi16(u, blue));
}

AVX2 static void to_rgb_avx2(const uint8_t *luma, const uint8_t *cb, const uint8_t *cr, int count,
                             uint8_t *restrict red, uint8_t *restrict green,
                             uint8_t *restrict blue) {
    uint8_t *out[3] = {red, green, blue};
    __m256i zero = _mm256_setzero_si256();
    for (int x = 0; x < count; x += 32) {
        __m256i y = load32(luma + x), u = load32(cb + x), v = load32(cr + x);
        __m256i low[3], high[3];
        words_to_rgb(_mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(u, zero),
                     _mm256_unpacklo_epi8(v, zero), low);
        words_to_rgb(_mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(u, zero),
                     _mm256_unpackhi_epi8(v, zero), high);
        for (int channel = 0; channel < 3; channel++)
            store32(out[channel] + x, _mm256_packus_epi16(low[channel], high[channel]));
    }
}
#endif

// At the picture's sides, a value is its own neighbour.
static void repeat_edges(const Plane *plane, Rectangle region) {
    int reach = plane->pixels_down - 1;
    int top = larger(region.top - reach, 0) / plane->pixels_down;
    int bottom = smaller(divide_up(region.bottom + reach, plane->pixels_down), plane->height);
    for (int y = top; y < bottom; y++) {
        if (region.left < 2)
            *value_at(plane, y, -1) = *value_at(plane, y, 0);
        if (divide_up(region.right, 2) == plane->width)
            *value_at(plane, y, plane->width) = *value_at(plane, y, plane->width - 1);
    }
}

// Brings the halved chroma of a region to full size, into a plane that starts at an even column.
static void upsample(const Plane *plane, Rectangle region, uint8_t *out, ptrdiff_t pitch,
                     bool use_avx2) {
    int first = region.left / 2, count = divide_up(region.right, 2) - first;
    bool is_halved_down = plane->pixels_down == 2;
    repeat_edges(plane, region);
    for (int y = region.top; y < region.bottom; y++, out += pitch) {
        int near_y = y, far_y = y;
        if (is_halved_down) {
            near_y = y / 2;
            far_y = clamp(y % 2 ? near_y + 1 : near_y - 1, 0, plane->height - 1);
        }
        const uint8_t *near = value_at(plane, near_y, first), *far = value_at(plane, far_y, first);
        if (plane->width > LONGEST_UNBLENDED)
            FORM(upsample, use_avx2)(near, far, count, is_halved_down ? BOTH_AXES : ONE_AXIS, out);
        else
            for (int x = 0; x < 2 * count; x++)
                out[x] = near[x / 2];
    }
}

// Rows whose chroma is upsampled at a time, so that it is still in the cache when it is used.
#define BAND_ROWS 32

bool convert_colour(const Plane planes[3], Rectangle region, Scratch *scratch, Picture *out,
                    bool use_avx2) {
    int height = region.bottom - region.top, width = region.right - region.left;
    // The band's chroma lies below the picture.
    if (!picture_reserve(out, scratch, height + BAND_ROWS, width, 3))
        return false;
    out->height = height;
    for (int top = region.top; top < region.bottom; top += BAND_ROWS) {
        Rectangle band = {top, region.left, smaller(top + BAND_ROWS, region.bottom), region.right};
        const uint8_t *in[3];
        ptrdiff_t pitches[3];
        uint8_t *rgb[3];
        for (int c = 0; c < 3; c++) {
            rgb[c] = out->planes[c] + (top - region.top) * out->pitch;
            if (planes[c].pixels_across == 1) {
                in[c] = value_at(&planes[c], top, region.left);
                pitches[c] = planes[c].pitch;
            } else {
                uint8_t *upsampled = out->planes[c] + height * out->pitch;
                upsample(&planes[c], band, upsampled, out->pitch, use_avx2);
                in[c] = upsampled + region.left % 2;
                pitches[c] = out->pitch;
            }
        }
        for (int y = band.top; y < band.bottom; y++) {
            FORM(to_rgb, use_avx2)(in[0], in[1], in[2], width, rgb[0], rgb[1], rgb[2]);
            for (int c = 0; c < 3; c++) {
                in[c] += pitches[c];
                rgb[c] += out->pitch;
            }
        }
    }
    return true;
}
