// Checks that each AVX2 routine gives the bits of its plain form, and prints its name.
//
// The stages are included as source, since their routines are private. The two forms of the entropy
// stage are one source, and `fuzz.c` compares them on every input.
#include <string.h>

#include "arrange.c"
#include "colour.c"
#include "idct.c"
#include "normalize.c"
#include "picture.c"
#include "random.h"
#include "resize.c"
#include "unstuff.c"

#define ROUNDS 2000
#define ROW 512

static uint64_t state;

static void check_copy_run(void) {
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t in[ROW], plain[ROW], vector[ROW];
        fill_randomly(&state, in, ROW);
        size_t size = (size_t)between(&state, 0, ROW), count = copy_run_plain(in, size, plain);
        REQUIRE(copy_run_avx2(in, size, vector) == count && !memcmp(plain, vector, count));
    }
}

// From the coefficients of pictures up to those that overflow every sum.
static void check_full_size(void) {
    for (int round = 0; round < 20 * ROUNDS; round++) {
        BlockPair blocks[2], steps, zero = {{0}};
        int largest = (1 << between(&state, 1, 15)) - 1, largest_step = between(&state, 1, 3);
        for (int n = 0; n < 128; n++) {
            blocks[0].values[n] = (int16_t)between(&state, -largest, largest);
            steps.values[n] = (int16_t)between(&state, 1, largest_step);
        }
        blocks[1] = blocks[0];
        uint8_t plain[128], vector[128];
        bool in_bounds = full_size_plain(&blocks[0], 1, &steps, plain, 16);
        REQUIRE(full_size_avx2(&blocks[1], 1, &steps, vector, 16) == in_bounds);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
        REQUIRE(!memcmp(&blocks[0], &zero, sizeof zero) && !memcmp(&blocks[1], &zero, sizeof zero));
    }
}

static void check_upsample(void) {
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t in[2][ROW], plain[ROW], vector[ROW];
        fill_randomly(&state, in, sizeof in);
        int count = between(&state, 1, 200);
        Rounding rounding = round % 2 ? ONE_AXIS : BOTH_AXES;
        upsample_plain(in[0] + 1, in[1] + 1, count, rounding, plain);
        upsample_avx2(in[0] + 1, in[1] + 1, count, rounding, vector);
        REQUIRE(!memcmp(plain, vector, 2 * (size_t)count));
    }
}

// For every colour.
static void check_to_rgb(void) {
    uint8_t luma[256], cb[256], cr[256], plain[3][256], vector[3][256];
    for (int n = 0; n < 256; n++)
        luma[n] = (uint8_t)n;
    for (int chroma = 0; chroma < 256 * 256; chroma++) {
        memset(cb, chroma / 256, sizeof cb);
        memset(cr, chroma % 256, sizeof cr);
        to_rgb_plain(luma, cb, cr, 256, plain[0], plain[1], plain[2]);
        to_rgb_avx2(luma, cb, cr, 256, vector[0], vector[1], vector[2]);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
    }
}

static Filter random_filter(Scratch *scratch, int inputs) {
    Filter filter;
    int outputs = between(&state, 1, between(&state, 1, 200));
    double start = between(&state, 0, 99) / 100.0;
    REQUIRE(make_filter(scratch, inputs, start, inputs, outputs, &filter));
    return filter;
}

static void check_blend_down(void) {
    Scratch scratch = {0};
    static uint8_t plane[200][64];
    fill_randomly(&state, plane, sizeof plane);
    for (int round = 0; round < ROUNDS; round++) {
        Filter filter = random_filter(&scratch, between(&state, 1, 200));
        Column plain[64], vector[64];
        int width = between(&state, 1, 64), top = filter.outputs - STRIP;
        blend_down_plain((uint8_t *)plane, 64, width, &filter, top, plain);
        blend_down_avx2((uint8_t *)plane, 64, width, &filter, top, vector);
        REQUIRE(!memcmp(plain, vector, (size_t)width * sizeof(Column)));
    }
    scratch_free(&scratch);
}

static void check_blend_across(void) {
    Scratch scratch = {0};
    static Column strip[200];
    fill_randomly(&state, strip, sizeof strip);
    for (int round = 0; round < ROUNDS; round++) {
        Filter filter = random_filter(&scratch, between(&state, 1, 200));
        static uint8_t plain[STRIP * ROW], vector[STRIP * ROW];
        blend_across_plain(strip, &filter, plain, ROW);
        blend_across_avx2(strip, &filter, vector, ROW);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
    }
    scratch_free(&scratch);
}

// Whole buffers are compared, so a byte written past a row shows too.
static void check_arranging(void) {
    for (int count = 1; count <= ROW / 3; count++) {
        uint8_t in[3][ROW], plain[3][ROW] = {{0}}, vector[3][ROW] = {{0}};
        fill_randomly(&state, in, sizeof in);
        split_plain(in[0], count, (uint8_t *[]){plain[0], plain[1], plain[2]});
        split_avx2(in[0], count, (uint8_t *[]){vector[0], vector[1], vector[2]});
        REQUIRE(!memcmp(plain, vector, sizeof plain));
        interleave_plain((const uint8_t *[]){in[0], in[1], in[2]}, count, plain[0]);
        interleave_avx2((const uint8_t *[]){in[0], in[1], in[2]}, count, vector[0]);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
        reverse_plain(plain[0], count);
        reverse_avx2(vector[0], count);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
    }
}

// Random bits make every kind of float: subnormal, infinite and not a number.
static void check_normalize(void) {
    for (int round = 0; round < 10 * ROUNDS; round++) {
        NumberType in_type = (NumberType)between(&state, UINT8, FLOAT32);
        NumberType out_type = (NumberType)between(&state, FLOAT16, FLOAT32);
        float in[ROW], plain[ROW] = {0}, vector[ROW] = {0}, mean[5], std[5];
        fill_randomly(&state, in, sizeof in);
        for (int n = 0; n < 5; n++) {
            mean[n] = round % 2 ? 0 : (float)between(&state, -999, 999) / 7;
            std[n] = round % 2 ? 1 : (float)between(&state, 1, 999) / 7;
        }
        Figures figures;
        repeat_figures(mean, std, between(&state, 1, 5), &figures);
        size_t count = (size_t)between(&state, 0, ROW);
        normalize_plain(in, in_type, count, &figures, plain, out_type);
        normalize_avx2(in, in_type, count, &figures, vector, out_type);
        REQUIRE(!memcmp(plain, vector, sizeof plain));
    }
}

int main(void) {
    static const struct {
        void (*run)(void);
        const char *routines;
    } CHECKS[] = {
        {check_copy_run, "copy_run"},
        {check_full_size, "full_size"},
        {check_upsample, "upsample"},
        {check_to_rgb, "to_rgb"},
        {check_blend_down, "blend_down"},
        {check_blend_across, "blend_across"},
        {check_arranging, "split interleave reverse"},
        {check_normalize, "normalize"},
    };
    for (size_t n = 0; n < sizeof CHECKS / sizeof *CHECKS; n++) {
        CHECKS[n].run();
        puts(CHECKS[n].routines);
    }
    return 0;
}
