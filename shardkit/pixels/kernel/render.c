// One sample's way through all the stages, from a JPEG or raw pixels to its place in a batch.
#include "render.h"

#include <stdlib.h>

#include "arrange.h"

#define LARGEST_REDUCTION 8

struct Renderer {
    Decoder decoder;
    Settings settings;
    Figures of_plane[3], of_triples;
    Resizer resizer;
    Scratch split, transposed, triples;
};

Renderer *renderer_new(const Settings *settings) {
    void *memory;
    if (posix_memalign(&memory, _Alignof(Renderer), sizeof(Renderer)))
        return NULL;
    Renderer *renderer = memory; // Not cleared: most of it is tables that few files use.
    decoder_init(&renderer->decoder);
    renderer->settings = *settings;
    for (int c = 0; c < 3; c++)
        repeat_figures(&settings->mean[c], &settings->std[c], 1, &renderer->of_plane[c]);
    repeat_figures(settings->mean, settings->std, 3, &renderer->of_triples);
    renderer->resizer = (Resizer){0};
    renderer->split = renderer->transposed = renderer->triples = (Scratch){0};
    return renderer;
}

void renderer_free(Renderer *renderer) {
    decoder_free(&renderer->decoder);
    resizer_free(&renderer->resizer);
    scratch_free(&renderer->split);
    scratch_free(&renderer->transposed);
    scratch_free(&renderer->triples);
    free(renderer);
}

static bool axis_fits(int side, int low, int high, double start, double end, int result) {
    return 0 <= low && low < high && high <= side && 0 <= start && start < end &&
           end <= high - low && 0 < result && result <= LONGEST_RENDERED_SIDE;
}

static bool cut_fits(const Cut *cut, int height, int width, Target target) {
    Rectangle region = cut->region;
    Box box = cut->box;
    return axis_fits(height, region.top, region.bottom, box.top, box.bottom, cut->height) &&
           axis_fits(width, region.left, region.right, box.left, box.right, cut->width) &&
           target.height == (cut->transposes ? cut->width : cut->height) &&
           target.width == (cut->transposes ? cut->height : cut->width);
}

// The most that a JPEG can be reduced by with no need to enlarge the cut afterwards.
static int reduction_for(const Cut *cut) {
    double down = (cut->box.bottom - cut->box.top) / cut->height;
    double across = (cut->box.right - cut->box.left) / cut->width;
    int reduction = LARGEST_REDUCTION;
    while (reduction > 1 && (reduction > down || reduction > across))
        reduction /= 2;
    return reduction;
}

// Restates a cut in the pixels of a picture that is `reduction` times smaller.
static void reduce(Cut *cut, int reduction) {
    Rectangle region = cut->region;
    cut->region =
        (Rectangle){region.top / reduction, region.left / reduction,
                    divide_up(region.bottom, reduction), divide_up(region.right, reduction)};
    int above = region.top % reduction, before = region.left % reduction;
    cut->box = (Box){(cut->box.top + above) / reduction, (cut->box.left + before) / reduction,
                     (cut->box.bottom + above) / reduction, (cut->box.right + before) / reduction};
}

static bool split_region(Renderer *renderer, Image image, Rectangle region, Picture *out) {
    int height = region.bottom - region.top, width = region.right - region.left;
    if (!picture_reserve(out, &renderer->split, height, width, 3))
        return false;
    for (int y = 0; y < height; y++) {
        size_t first = (size_t)(region.top + y) * (size_t)image.width + (size_t)region.left;
        ptrdiff_t at = y * out->pitch;
        uint8_t *rows[3] = {out->planes[0] + at, out->planes[1] + at, out->planes[2] + at};
        split_row(image.bytes + 3 * first, width, rows, renderer->settings.use_avx2);
    }
    return true;
}

// Resizes, flips and transposes the pixels of a cut's region.
static bool shape(Renderer *renderer, const Cut *cut, Picture *picture) {
    bool use_avx2 = renderer->settings.use_avx2;
    Box box = cut->box;
    bool is_whole = box.top == 0 && box.left == 0 && box.bottom == picture->height &&
                    box.right == picture->width;
    if (!is_whole || cut->height != picture->height || cut->width != picture->width) {
        Picture region = *picture;
        if (!resize(&renderer->resizer, &region, box, cut->height, cut->width, picture, use_avx2))
            return false;
    }
    if (cut->flips_columns)
        mirror(picture, use_avx2);
    if (cut->flips_rows)
        turn_over(picture);
    Picture flipped = *picture;
    return !cut->transposes || transpose(&flipped, &renderer->transposed, picture);
}

static void write_planes(const Renderer *renderer, const Picture *picture, uint8_t *out) {
    const Settings *settings = &renderer->settings;
    size_t width = (size_t)picture->width, row_size = width * size_of_number(settings->type);
    for (int c = 0; c < 3; c++)
        for (int y = 0; y < picture->height; y++, out += row_size)
            normalize_row(picture->planes[c] + y * picture->pitch, UINT8, width,
                          &renderer->of_plane[c], out, settings->type, settings->use_avx2);
}

static bool write_triples(Renderer *renderer, const Picture *picture, uint8_t *out) {
    const Settings *settings = &renderer->settings;
    size_t count = 3 * (size_t)picture->width, row_size = count * size_of_number(settings->type);
    bool normalizes = settings->type != UINT8;
    if (normalizes && !scratch_reserve(&renderer->triples, count))
        return false;
    for (int y = 0; y < picture->height; y++, out += row_size) {
        ptrdiff_t at = y * picture->pitch;
        const uint8_t *rows[3] = {picture->planes[0] + at, picture->planes[1] + at,
                                  picture->planes[2] + at};
        uint8_t *triples = normalizes ? renderer->triples.data : out;
        interleave_row(rows, picture->width, triples, settings->use_avx2);
        if (normalizes)
            normalize_row(triples, UINT8, count, &renderer->of_triples, out, settings->type,
                          settings->use_avx2);
    }
    return true;
}

bool render(Renderer *renderer, Image image, const Cut *given, Target target) {
    const Settings *settings = &renderer->settings;
    Header header;
    bool is_jpeg = !image.height;
    if (is_jpeg && !parse_header(image.bytes, image.size, &header))
        return false;
    int height = is_jpeg ? header.height : image.height;
    int width = is_jpeg ? header.width : image.width;
    Cut whole = {{0, 0, height, width}, {0, 0, height, width}, height, width, false, false, false};
    Cut cut = given ? *given : whole;
    if (!cut_fits(&cut, height, width, target))
        return false;

    Picture picture;
    if (is_jpeg) {
        int reduction = settings->may_reduce ? reduction_for(&cut) : 1;
        reduce(&cut, reduction);
        if (!decode_region(&renderer->decoder, &header, cut.region, reduction, &picture,
                           settings->use_avx2))
            return false;
    } else if (!split_region(renderer, image, cut.region, &picture)) {
        return false;
    }
    if (!shape(renderer, &cut, &picture))
        return false;
    if (!settings->channels_first)
        return write_triples(renderer, &picture, target.bytes);
    write_planes(renderer, &picture, target.bytes);
    return true;
}
