// Decoding the part of a JPEG that a crop needs: stages 2 to 6, over the MCUs under the crop.
//
// An MCU is the blocks of all components for one patch of the picture. Those outside the crop are
// only stepped through, or jumped over where restart markers allow.
#include "jpeg.h"

#include <string.h>

// A reader's place among the MCUs of a file, which are numbered row by row.
typedef struct {
    Entropy entropy;
    const Unstuffed *unstuffed;
    int total, interval_length;
    int next, interval_end;
    bool use_avx2;
} Cursor;

// How one component's blocks become values.
typedef struct {
    int blocks_down, blocks_across; // In an MCU.
    int side;                       // Values along one block.
    int first_row;                  // Of the decoder's rows of blocks.
} Sampling;

void decoder_init(Decoder *decoder) {
    for (int slot = 0; slot < TABLE_SLOTS; slot++)
        decoder->dc_tables[slot].source_size = decoder->ac_tables[slot].codes.source_size = 0;
    memset(decoder->rows, 0, sizeof decoder->rows);
    memset(&decoder->unstuffed, 0, sizeof decoder->unstuffed);
    memset(decoder->planes, 0, sizeof decoder->planes);
    decoder->rgb = (Scratch){0};
}

void decoder_free(Decoder *decoder) {
    scratch_free(&decoder->unstuffed.bits);
    scratch_free(&decoder->unstuffed.starts);
    for (int c = 0; c < 3; c++)
        scratch_free(&decoder->planes[c]);
    scratch_free(&decoder->rgb);
}

// Steps to the end of the current interval, whose bits must then be used up but for the padding of
// a byte. Lost or added data shifts all that follows it, and shows nowhere else.
static bool finish_interval(Cursor *cursor) {
    int rest = cursor->interval_end - cursor->next;
    cursor->next = cursor->interval_end;
    return (!rest || skip_mcus(&cursor->entropy, rest, cursor->use_avx2)) &&
           bits_left(&cursor->entropy) < 8;
}

// Makes the interval that holds an MCU the current one.
static bool enter_interval_of(Cursor *cursor, int mcu) {
    if (mcu < cursor->interval_end)
        return true;
    if (cursor->interval_end && !finish_interval(cursor))
        return false;
    int interval = mcu / cursor->interval_length;
    const uint8_t *bits = cursor->unstuffed->bits.data;
    const uint32_t *starts = (const uint32_t *)cursor->unstuffed->starts.data;
    begin_interval(&cursor->entropy, bits + starts[interval], bits + starts[interval + 1]);
    cursor->next = interval * cursor->interval_length;
    cursor->interval_end = smaller(cursor->next + cursor->interval_length, cursor->total);
    return true;
}

static bool move_to(Cursor *cursor, int mcu) {
    if (!enter_interval_of(cursor, mcu))
        return false;
    int count = mcu - cursor->next;
    cursor->next = mcu;
    return !count || skip_mcus(&cursor->entropy, count, cursor->use_avx2);
}

static bool read_next(Cursor *cursor, int count) {
    for (int done = 0; done < count;) {
        if (!enter_interval_of(cursor, cursor->next))
            return false;
        int run = smaller(count - done, cursor->interval_end - cursor->next);
        cursor->next += run;
        if (!read_mcus(&cursor->entropy, done, run, cursor->use_avx2))
            return false;
        done += run;
    }
    return true;
}

static void spread_quantization(const Component *component, BlockPair *out) {
    const uint8_t *bytes = component->quantization;
    for (int n = 0; n < 64; n++) {
        int step =
            component->quantization_is_wide ? bytes[2 * n] << 8 | bytes[2 * n + 1] : bytes[n];
        out->values[ZIGZAG[n]] = out->values[ZIGZAG[n] + 8] = (int16_t)step;
    }
}

static Sampling sampling_of(const Header *header, int component, int reduction) {
    int side = 8 / reduction;
    if (component == 0)
        return (Sampling){header->blocks_down, header->blocks_across, side, 0};
    // Chroma that is halved both ways is reduced by half as much, and needs no upsampling then.
    bool keeps_more = reduction > 1 && header->blocks_down == 2;
    return (Sampling){1, 1, keeps_more ? 2 * side : side, component + 1};
}

// Prepares a component's tables, and adds its blocks to the plan of an MCU.
static bool plan_blocks(Decoder *decoder, const Header *header, int number, Sampling sampling,
                        bool skips, Entropy *entropy) {
    const Component *component = &header->components[number];
    Codes *dc = &decoder->dc_tables[component->dc_slot];
    AcCodes *ac = &decoder->ac_tables[component->ac_slot];
    if (!prepare_dc(dc, header->dc_tables[component->dc_slot]) ||
        !prepare_ac(ac, header->ac_tables[component->ac_slot], skips))
        return false;
    spread_quantization(component, &decoder->quantization[number]);
    for (int y = 0; y < sampling.blocks_down; y++)
        for (int x = 0; x < sampling.blocks_across; x++) {
            BlockPair *row = decoder->rows[sampling.first_row + y];
            entropy->blocks[entropy->block_count++] =
                (BlockPlan){dc, ac, number, row, x, sampling.blocks_across};
        }
    return true;
}

// Makes room for a component's values under some MCUs.
static bool reserve_plane(const Header *header, Sampling sampling, int reduction, Rectangle mcus,
                          Scratch *scratch, Plane *plane) {
    int down = sampling.blocks_down * sampling.side,
        across = sampling.blocks_across * sampling.side;
    int rows = (mcus.bottom - mcus.top) * down, columns = (mcus.right - mcus.left) * across;
    Picture room;
    if (!picture_reserve(&room, scratch, rows + 1, columns, 1))
        return false;
    *plane = (Plane){
        .values = room.planes[0] + room.pitch, // So the first row has a byte before it too.
        .pitch = room.pitch,
        .top = mcus.top * down,
        .left = mcus.left * across,
        .pixels_down = header->blocks_down * 8 / reduction / down,
        .pixels_across = header->blocks_across * 8 / reduction / across,
    };
    plane->height = divide_up(header->height, reduction * plane->pixels_down);
    plane->width = divide_up(header->width, reduction * plane->pixels_across);
    return true;
}

// Transforms the blocks of `count` MCUs that were just read, the first of them at (y, x).
static bool transform(Decoder *decoder, int component, Sampling sampling, int y, int x, int count,
                      const Plane *plane, bool use_avx2) {
    int left = x * sampling.blocks_across * sampling.side - plane->left;
    for (int row = 0; row < sampling.blocks_down; row++) {
        int top = (y * sampling.blocks_down + row) * sampling.side - plane->top;
        if (!inverse_dct(decoder->rows[sampling.first_row + row], count * sampling.blocks_across,
                         &decoder->quantization[component], sampling.side,
                         plane->values + top * plane->pitch + left, plane->pitch, use_avx2))
            return false;
    }
    return true;
}

// The MCUs under a region, and under the neighbours that halved chroma is blended with.
static Rectangle mcus_under(const Header *header, Rectangle region, int reduction) {
    int height = 8 * header->blocks_down, width = 8 * header->blocks_across;
    int reach_down = header->blocks_down - 1, reach_across = header->blocks_across - 1;
    return (Rectangle){
        larger(region.top - reach_down, 0) * reduction / height,
        larger(region.left - reach_across, 0) * reduction / width,
        divide_up(smaller((region.bottom + reach_down) * reduction, header->height), height),
        divide_up(smaller((region.right + reach_across) * reduction, header->width), width),
    };
}

static bool decode_planes(Decoder *decoder, const Header *header, Rectangle mcus, int reduction,
                          Plane planes[3], bool use_avx2) {
    int across = divide_up(header->width, 8 * header->blocks_across);
    int total = across * divide_up(header->height, 8 * header->blocks_down);
    // A block takes two bits or more, so a small file cannot make us reserve a huge picture.
    if ((size_t)total / 4 > header->scan_size)
        return false;
    int interval_length = header->restart_interval ? header->restart_interval : total;
    Cursor cursor = {.unstuffed = &decoder->unstuffed,
                     .total = total,
                     .interval_length = interval_length,
                     .use_avx2 = use_avx2};
    int intervals = divide_up(total, interval_length);
    if (!unstuff(header->scan, header->scan_size, intervals, &decoder->unstuffed, use_avx2))
        return false;

    bool skips = (mcus.bottom - mcus.top) * (mcus.right - mcus.left) < total;
    Sampling samplings[3];
    for (int c = 0; c < header->component_count; c++) {
        samplings[c] = sampling_of(header, c, reduction);
        if (!plan_blocks(decoder, header, c, samplings[c], skips, &cursor.entropy) ||
            !reserve_plane(header, samplings[c], reduction, mcus, &decoder->planes[c], &planes[c]))
            return false;
    }

    for (int y = mcus.top; y < mcus.bottom; y++) {
        if (!move_to(&cursor, y * across + mcus.left))
            return false;
        for (int x = mcus.left; x < mcus.right; x += MCUS_AT_ONCE) {
            int count = smaller(MCUS_AT_ONCE, mcus.right - x);
            if (!read_next(&cursor, count))
                return false;
            for (int c = 0; c < header->component_count; c++)
                if (!transform(decoder, c, samplings[c], y, x, count, &planes[c], use_avx2))
                    return false;
        }
    }
    return finish_interval(&cursor);
}

bool decode_region(Decoder *decoder, const Header *header, Rectangle region, int reduction,
                   Picture *out, bool use_avx2) {
    Plane planes[3];
    Rectangle mcus = mcus_under(header, region, reduction);
    if (!decode_planes(decoder, header, mcus, reduction, planes, use_avx2)) {
        memset(decoder->rows, 0, sizeof decoder->rows); // Or the next file would inherit them.
        return false;
    }
    if (header->component_count == 3)
        return convert_colour(planes, region, &decoder->rgb, out, use_avx2);
    uint8_t *grey = value_at(&planes[0], region.top, region.left);
    *out = (Picture){{grey, grey, grey},
                     planes[0].pitch,
                     region.bottom - region.top,
                     region.right - region.left};
    return true;
}
