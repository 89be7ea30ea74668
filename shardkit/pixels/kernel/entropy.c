// Stage 4: from bits to the coefficients of blocks, or past blocks that are not needed.
//
// A block starts wherever the one before it ends, so all blocks before a crop must be stepped
// through. Only their DC values matter, as each is stored as a difference from the last.
//
// A lookup may cover several symbols. It is trusted only while it stays short of the block's last
// place, since a full block has no end symbol and the bits that follow belong to the next block.
// Near that place, and for long codes, symbols are taken one at a time.
#include "entropy.h"

#include <string.h>

#include "vectors.h"

const uint8_t ZIGZAG[64] = {
    0,   1,   16,  32,  17,  2,  3,  18, 33,  48,  64,  49,  34, 19,  4,   5,
    20,  35,  50,  65,  80,  96, 81, 66, 51,  36,  21,  6,   7,  22,  37,  52,
    67,  82,  97,  112, 113, 98, 83, 68, 53,  38,  23,  39,  54, 69,  84,  99,
    114, 115, 100, 85,  70,  55, 71, 86, 101, 116, 117, 102, 87, 103, 118, 119,
};

// Brings the buffer to 56 bits or more. No step takes more than 31, so after a step there are still
// enough for the next lookup, which therefore need not wait for a refill.
INLINE void refill(BitReader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    reader->buffer |= word >> reader->count;
    reader->next += (63 - reader->count) / 8;
    reader->count |= 56;
}

// From 1 to 32 bits.
INLINE uint64_t peek(const BitReader *reader, unsigned count) {
    return reader->buffer >> (-count & 63);
}

INLINE void drop(BitReader *reader, unsigned count) {
    reader->buffer <<= count;
    reader->count -= count;
}

// Takes one symbol, and gives its value. The result has no bits if the code is not in the table.
INLINE Symbol take_symbol(BitReader *reader, const Codes *table, int *value) {
    Symbol symbol = table->symbols[peek(reader, SYMBOL_BITS)];
    refill(reader);
    if (RARELY(!symbol.bits))
        symbol = long_symbol(table, (uint32_t)peek(reader, 16));
    int mask = (1 << symbol.size) - 1, bits = (int)peek(reader, symbol.bits) & mask;
    int is_negative = (2 * bits - mask) >> 31; // All ones if the value's first bit is 0.
    *value = bits - (mask & is_negative);
    drop(reader, symbol.bits);
    return symbol;
}

// Whether an advance led to an end symbol that still lies within the block.
INLINE bool ends_block(size_t reached) {
    return reached - END_OF_BLOCK < LAST_PLACE;
}

INLINE bool read_ac(BitReader *reader, const AcCodes *table, int16_t *block) {
    for (size_t place = 0;;) {
        const Pair *pair = &table->pairs[peek(reader, PAIR_BITS)];
        size_t reached = place + pair->advance;
        refill(reader);
        if (reached < LAST_PLACE) {
            unsigned bits = pair->bits;
            int16_t first = pair->first_value;
            size_t first_place = place + pair->first_advance;
            block[ZIGZAG[reached]] = (int16_t)((int)(peek(reader, bits) & pair->mask) + pair->bias);
            block[ZIGZAG[first_place]] = first;
            drop(reader, bits);
            place = reached;
            continue;
        }
        if (ends_block(reached)) {
            drop(reader, pair->bits);
            block[ZIGZAG[place + pair->first_advance]] = pair->first_value;
            return true;
        }
        int value;
        Symbol symbol = take_symbol(reader, &table->codes, &value);
        place += symbol.advance;
        if (RARELY(!symbol.bits || place > LAST_PLACE))
            return symbol.advance == END_OF_BLOCK;
        block[ZIGZAG[place]] = (int16_t)value;
        if (place == LAST_PLACE)
            return true;
    }
}

INLINE bool skip_ac(BitReader *reader, const AcCodes *table) {
    for (size_t place = 0;;) {
        const Leap *leap = &table->leaps[peek(reader, LEAP_BITS)];
        size_t reached = place + leap->advance;
        refill(reader);
        if (reached < LAST_PLACE) {
            drop(reader, leap->bits);
            place = reached;
            continue;
        }
        if (ends_block(reached)) {
            drop(reader, leap->bits);
            return true;
        }
        int value;
        Symbol symbol = take_symbol(reader, &table->codes, &value);
        place += symbol.advance;
        if (!symbol.bits || place >= LAST_PLACE)
            return place == LAST_PLACE || symbol.advance == END_OF_BLOCK;
    }
}

INLINE bool take_mcus(Entropy *entropy, int first, int count, bool keeps) {
    BitReader reader = entropy->reader; // A copy stays in registers.
    const uint8_t *last_start = entropy->end + sizeof reader.buffer;
    const BlockPlan *plans_end = entropy->blocks + entropy->block_count;
    for (int mcu = first; mcu < first + count; mcu++) {
        if (RARELY(reader.next > last_start))
            return false;
        for (const BlockPlan *plan = entropy->blocks; plan < plans_end; plan++) {
            int difference;
            if (RARELY(!take_symbol(&reader, plan->dc, &difference).bits))
                return false;
            uint16_t *dc = &entropy->predictions[plan->component];
            *dc = (uint16_t)(*dc + difference);
            bool is_sound;
            if (keeps) {
                int16_t *block = block_in(plan->row, plan->first + mcu * plan->step);
                block[0] = (int16_t)*dc;
                is_sound = read_ac(&reader, plan->ac, block);
            } else {
                is_sound = skip_ac(&reader, plan->ac);
            }
            if (RARELY(!is_sound))
                return false;
        }
    }
    entropy->reader = reader;
    return bits_left(entropy) >= 0;
}

static bool read_mcus_plain(Entropy *entropy, int first, int count) {
    return take_mcus(entropy, first, count, true);
}

static bool skip_mcus_plain(Entropy *entropy, int count) {
    return take_mcus(entropy, 0, count, false);
}

#ifdef HAS_AVX2_FORMS
// The same source, compiled with the shorter shifts that came along with AVX2.
AVX2 static bool read_mcus_avx2(Entropy *entropy, int first, int count) {
    return take_mcus(entropy, first, count, true);
}

AVX2 static bool skip_mcus_avx2(Entropy *entropy, int count) {
    return take_mcus(entropy, 0, count, false);
}
#endif

bool read_mcus(Entropy *entropy, int first, int count, bool use_avx2) {
    return FORM(read_mcus, use_avx2)(entropy, first, count);
}

bool skip_mcus(Entropy *entropy, int count, bool use_avx2) {
    return FORM(skip_mcus, use_avx2)(entropy, count);
}

void begin_interval(Entropy *entropy, const uint8_t *start, const uint8_t *end) {
    entropy->reader = (BitReader){.next = start};
    entropy->end = end;
    memset(entropy->predictions, 0, sizeof entropy->predictions);
    refill(&entropy->reader);
}

int64_t bits_left(const Entropy *entropy) {
    return 8 * (int64_t)(entropy->end - entropy->reader.next) + entropy->reader.count;
}
