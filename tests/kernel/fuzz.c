// The fuzz target: any bytes through every stage, whole and with a random cut, in both forms.
//
// Beyond what the sanitizers find, the forms must agree, and a crop must have the pixels that the
// whole picture has there. libFuzzer calls it, and so does `mutate.c`.
#include "fuzz.h"

#include <string.h>

#include "random.h"
#include "render.h"
#include "vectors.h"

#define MOST_PIXELS (1 << 18)
#define SEED_BYTES 32

uint64_t checksum_of_results;
int files_decoded;

typedef struct {
    uint8_t *bytes; // NULL if the kernel declined.
    size_t size;
} Result;

static Result render_once(Settings settings, Image image, const Cut *cut) {
    int height = cut->transposes ? cut->width : cut->height;
    int width = cut->transposes ? cut->height : cut->width;
    size_t size = 3 * (size_t)height * (size_t)width * size_of_number(settings.type);
    Result result = {malloc(size), size};
    Renderer *renderer = renderer_new(&settings);
    REQUIRE(result.bytes && renderer);
    if (!render(renderer, image, cut, (Target){result.bytes, height, width})) {
        free(result.bytes);
        result = (Result){NULL, 0};
    }
    renderer_free(renderer);
    return result;
}

static Result render_both_forms(Settings settings, Image image, const Cut *cut) {
    Result plain = render_once(settings, image, cut);
    if (processor_has_avx2()) {
        settings.use_avx2 = true;
        Result vector = render_once(settings, image, cut);
        REQUIRE(vector.size == plain.size);
        REQUIRE(!plain.size || !memcmp(plain.bytes, vector.bytes, plain.size));
        free(vector.bytes);
    }
    for (size_t n = 0; n < plain.size; n++)
        checksum_of_results = checksum_of_results * 31 + plain.bytes[n];
    return plain;
}

static Cut crop_of(Rectangle region) {
    int height = region.bottom - region.top, width = region.right - region.left;
    return (Cut){region, {0, 0, height, width}, height, width, false, false, false};
}

static Cut random_crop(uint64_t *state, int height, int width) {
    int top = between(state, 0, height - 1);
    int left = between(state, 0, width - 1);
    int bottom = between(state, top + 1, height);
    int right = between(state, left + 1, width);
    return crop_of((Rectangle){top, left, bottom, right});
}

static void require_part_of(Result whole, int width, Result part, const Cut *crop) {
    REQUIRE(part.bytes);
    size_t row_size = 3 * (size_t)crop->width;
    for (int y = 0; y < crop->height; y++) {
        int first = (crop->region.top + y) * width + crop->region.left;
        REQUIRE(!memcmp(whole.bytes + 3 * first, part.bytes + (size_t)y * row_size, row_size));
    }
}

static void render_with_all_steps(uint64_t *state, Image image, Cut cut) {
    static const NumberType TYPES[] = {UINT8, FLOAT16, FLOAT32};
    Settings settings = {TYPES[between(state, 0, 2)], .mean = {120, 110, 99}, .std = {58, 57, 56}};
    settings.channels_first = settings.type != UINT8 && between(state, 0, 1);
    settings.may_reduce = between(state, 0, 1);
    cut.box.top = between(state, 0, 9) / 10.0;
    cut.box.left = between(state, 0, 9) / 10.0;
    int longest = between(state, 1, 70);
    cut.height = between(state, 1, longest);
    cut.width = between(state, 1, longest);
    cut.flips_rows = between(state, 0, 1);
    cut.flips_columns = between(state, 0, 1);
    cut.transposes = between(state, 0, 1);
    free(render_both_forms(settings, image, &cut).bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Header header;
    if (!parse_header(data, size, &header) || (int64_t)header.height * header.width > MOST_PIXELS)
        return 0;
    // The cut follows from the last bytes, so that a fuzzer can steer it from behind the end
    // marker.
    uint64_t state = 0;
    for (size_t n = size - SEED_BYTES; n < size; n++)
        state = state * 257 + data[n];

    Image file = {data, size, 0, 0};
    Settings as_pixels = {.type = UINT8};
    Cut all = crop_of((Rectangle){0, 0, header.height, header.width});
    Cut crop = random_crop(&state, header.height, header.width);
    Result whole = render_both_forms(as_pixels, file, &all);
    Result part = render_both_forms(as_pixels, file, &crop);
    render_with_all_steps(&state, file, crop);
    if (whole.bytes) {
        files_decoded++;
        require_part_of(whole, header.width, part, &crop);
        Image pixels = {whole.bytes, whole.size, header.height, header.width};
        render_with_all_steps(&state, pixels, crop);
    }
    free(whole.bytes);
    free(part.bytes);
    return 0;
}
