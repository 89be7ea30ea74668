// Stage 3: lookup tables for a JPEG's Huffman codes.
//
// Many files have tables of their own, so building them must be quick too. An entry for several
// symbols is the sum of the first symbol's entry and the entry for the bits that are left. So each
// table is made from smaller ones, which are kept side by side: that for n bits starts at 1 << n.
#include "huffman.h"

#include <string.h>

#define SIXTEEN_ZEROS 0xF0
// With no more advance than this for each bit, a Leap's sum stays clear of END_OF_BLOCK.
#define MOST_ADVANCE_PER_BIT ((END_OF_BLOCK - LAST_PLACE - 16) / LEAP_BITS)
#define LARGEST_FIRST_SIZE 7 // What an int8_t holds.

typedef struct {
    int code, length;
    Symbol symbol;
} Code;

// A table's codes, shortest first.
typedef struct {
    Code each[256];
    int count;
} CodeList;

static Symbol describe(const Codes *table, int length, int byte) {
    int size = byte & 15, zeros = byte >> 4;
    bool ends_block = table->is_ac && !size && byte != SIXTEEN_ZEROS;
    int advance = ends_block ? END_OF_BLOCK : zeros + 1;
    return (Symbol){(uint8_t)(length + size), (uint8_t)size, (uint8_t)advance};
}

Symbol long_symbol(const Codes *table, uint32_t bits) {
    int length = SYMBOL_BITS + 1;
    for (int shorter = SYMBOL_BITS + 1; shorter <= 16; shorter++)
        length += bits >= table->limits[shorter];
    if (length > 16)
        return (Symbol){0};
    int number = table->offsets[length] + (int)(bits >> (16 - length));
    return describe(table, length, table->source[16 + number]);
}

// Numbers the codes as the standard does. False if they do not fit their lengths.
static bool list_codes(Codes *table, CodeList *list) {
    int code = 0;
    list->count = 0;
    for (int length = 1; length <= 16; length++, code *= 2) {
        table->offsets[length] = list->count - code;
        for (int left = table->source[length - 1]; left; left--) {
            int byte = table->source[16 + list->count];
            if (!table->is_ac && byte > 15)
                return false;
            list->each[list->count++] = (Code){code++, length, describe(table, length, byte)};
        }
        if (code >= 1 << length) // No code may be all ones, as those pad the last byte.
            return false;
        table->limits[length] = (uint32_t)code << (16 - length);
    }
    return true;
}

static bool is_prepared(const Codes *table, TableSource source) {
    return table->source_size == source.size &&
           !memcmp(table->source, source.bytes, (size_t)source.size);
}

static bool prepare_symbols(Codes *table, TableSource source, bool is_ac, CodeList *list) {
    table->source_size = 0;
    table->is_ac = is_ac;
    memcpy(table->source, source.bytes, (size_t)source.size);
    if (!list_codes(table, list))
        return false;
    memset(table->symbols, 0, sizeof table->symbols);
    for (int n = 0; n < list->count && list->each[n].length <= SYMBOL_BITS; n++) {
        Code code = list->each[n];
        int spare = SYMBOL_BITS - code.length;
        for (int rest = 0; rest < 1 << spare; rest++)
            table->symbols[(code.code << spare) + rest] = code.symbol;
    }
    table->source_size = source.size;
    return true;
}

// Fills the entries of a table of `bits` bits for which a Pair's last symbol fits.
static void fill_last_symbols(const CodeList *list, int bits, Pair *table) {
    for (int n = 0; n < list->count && list->each[n].length <= bits; n++) {
        Code code = list->each[n];
        int count = 1 << (bits - code.length), mask = (1 << code.symbol.size) - 1;
        if (mask && count == 1)
            continue; // Its sign lies outside the index.
        Pair *entries = table + code.code * count;
        Pair positive = {code.symbol.bits, code.symbol.advance, .mask = (uint16_t)mask};
        if (bits == PAIR_BITS) // It is alone, so the first value is a zero for a later place.
            positive.first_advance = code.symbol.advance % END_OF_BLOCK + 1;
        Pair negative = positive;
        negative.bias = (int16_t)-mask;
        for (int rest = 0; rest < count / 2; rest++)
            entries[rest] = negative;
        for (int rest = count / 2; rest < count; rest++)
            entries[rest] = positive;
    }
}

// No field of the sum overflows, so the entries can be added as whole words.
static void add_pairs(Pair first, const Pair *lasts, int count, Pair *out) {
    uint64_t added, sum;
    memcpy(&added, &first, sizeof added);
    for (int n = 0; n < count; n++) {
        memcpy(&sum, lasts + n, sizeof sum);
        sum += added;
        memcpy(out + n, &sum, sizeof sum);
    }
}

static void prepare_pairs(const CodeList *list, Pair *pairs) {
    for (int index = 0; index < 1 << PAIR_BITS; index++)
        pairs[index] = (Pair){.advance = UNSETTLED};
    fill_last_symbols(list, PAIR_BITS, pairs);

    Pair lasts[1 << PAIR_BITS];
    bool is_made[PAIR_BITS] = {false};
    for (int n = 0; n < list->count; n++) {
        Code code = list->each[n];
        Symbol symbol = code.symbol;
        int left = PAIR_BITS - symbol.bits;
        if (left < 1 || symbol.advance == END_OF_BLOCK || symbol.size > LARGEST_FIRST_SIZE)
            continue;
        Pair *last = lasts + (1 << left);
        if (!is_made[left]) {
            memset(last, 0, sizeof(Pair) << left);
            fill_last_symbols(list, left, last);
            is_made[left] = true;
        }
        int values = 1 << symbol.size;
        for (int bits = 0; bits < values; bits++) {
            int value = bits < values / 2 ? bits - (values - 1) : bits;
            Pair first = {symbol.bits, symbol.advance, symbol.advance, (int8_t)value, 0, 0};
            add_pairs(first, last, 1 << left, pairs + ((code.code * values + bits) << left));
        }
    }
}

// Fills the entries of a table of `bits` bits for which a code fits, from the smaller tables.
static void fill_leaps(const CodeList *list, int bits, const Leap *smaller_tables, Leap *table) {
    for (int n = 0; n < list->count && list->each[n].length <= bits; n++) {
        Code code = list->each[n];
        Leap first = {code.symbol.bits, code.symbol.advance};
        int count = 1 << (bits - code.length), left = bits - first.bits;
        Leap *entries = table + code.code * count;
        if (left < 1 || first.advance > MOST_ADVANCE_PER_BIT * first.bits) { // As at a block's end.
            for (int rest = 0; rest < count; rest++)
                entries[rest] = first;
            continue;
        }
        const Leap *others = smaller_tables + (1 << left);
        for (int rest = 0; rest < 1 << left; rest++)
            entries[rest] = (Leap){(uint8_t)(first.bits + others[rest].bits),
                                   (uint8_t)(first.advance + others[rest].advance)};
        for (int done = 1 << left; done < count; done *= 2) // The value makes no difference.
            memcpy(entries + done, entries, (size_t)done * sizeof(Leap));
    }
}

static void prepare_leaps(const CodeList *list, Leap *leaps) {
    Leap smaller_tables[1 << LEAP_BITS] = {{0}};
    for (int bits = 1; bits < LEAP_BITS; bits++)
        fill_leaps(list, bits, smaller_tables, smaller_tables + (1 << bits));
    for (int index = 0; index < 1 << LEAP_BITS; index++)
        leaps[index] = (Leap){.advance = UNSETTLED};
    fill_leaps(list, LEAP_BITS, smaller_tables, leaps);
}

bool prepare_dc(Codes *table, TableSource source) {
    CodeList list;
    return is_prepared(table, source) || prepare_symbols(table, source, false, &list);
}

bool prepare_ac(AcCodes *table, TableSource source, bool needs_leaps) {
    if (is_prepared(&table->codes, source) && (table->has_leaps || !needs_leaps))
        return true;
    CodeList list;
    if (!prepare_symbols(&table->codes, source, true, &list))
        return false;
    prepare_pairs(&list, table->pairs);
    if (needs_leaps)
        prepare_leaps(&list, table->leaps);
    table->has_leaps = needs_leaps;
    return true;
}
