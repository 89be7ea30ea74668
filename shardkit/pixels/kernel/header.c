// Stage 1: the segments before a JPEG's compressed data.
//
// The kernel takes 8-bit sequential Huffman files with one scan, in grey or in YCbCr with 4:4:4,
// 4:2:2 or 4:2:0 chroma. It declines all else, and libjpeg-turbo then decodes the file or says what
// is wrong with it.
#include "header.h"

#include <string.h>

#define LONGEST_SIDE 65500 // libjpeg's limit.

enum {
    BASELINE_FRAME = 0xC0,
    EXTENDED_FRAME = 0xC1,
    HUFFMAN_TABLES = 0xC4,
    START_OF_IMAGE = 0xD8,
    START_OF_SCAN = 0xDA,
    QUANTIZATION_TABLES = 0xDB,
    RESTART_INTERVAL = 0xDD,
    JFIF = 0xE0,
    ADOBE = 0xEE,
    LAST_APPLICATION = 0xEF,
    COMMENT = 0xFE,
};

typedef struct {
    const uint8_t *bytes;
    int size;
} Segment;

// What the scan header refers back to.
typedef struct {
    const uint8_t *components;                // Three bytes each: name, sampling and table.
    const uint8_t *quantization[TABLE_SLOTS]; // From the byte that names the table.
} Declared;

static int big_endian(const uint8_t *bytes) {
    return bytes[0] << 8 | bytes[1];
}

static bool starts_with(Segment segment, const char *text, int size) {
    return segment.size >= size && !memcmp(segment.bytes, text, (size_t)size);
}

static bool parse_sampling(const uint8_t *components, Header *header) {
    int across = components[1] >> 4, down = components[1] & 15;
    if (header->component_count == 1) { // A lone component has MCUs of one block in any case.
        header->blocks_down = header->blocks_across = 1;
        return across >= 1 && across <= 4 && down >= 1 && down <= 4;
    }
    header->blocks_down = down;
    header->blocks_across = across;
    bool chroma_has_one_block = components[4] == 0x11 && components[7] == 0x11;
    return chroma_has_one_block && down >= 1 && down <= across && across <= 2;
}

static bool parse_frame(Segment segment, Header *header, Declared *declared) {
    if (declared->components || segment.size < 6 || segment.bytes[0] != 8)
        return false;
    header->height = big_endian(segment.bytes + 1);
    header->width = big_endian(segment.bytes + 3);
    int count = header->component_count = segment.bytes[5];
    if ((count != 1 && count != 3) || segment.size != 6 + 3 * count)
        return false;
    if (!header->height || !header->width || larger(header->height, header->width) > LONGEST_SIDE)
        return false;
    const uint8_t *components = declared->components = segment.bytes + 6;
    if (count == 3) {
        int first = components[0], second = components[3], third = components[6];
        bool may_be_rgb = first == 'R' && second == 'G' && third == 'B';
        if (may_be_rgb || first == second || first == third || second == third)
            return false;
    }
    return parse_sampling(components, header);
}

static bool parse_quantization(Segment segment, Declared *declared) {
    for (int at = 0; at < segment.size;) {
        int is_wide = segment.bytes[at] >> 4, slot = segment.bytes[at] & 15;
        int size = is_wide ? 129 : 65;
        if (is_wide > 1 || slot >= TABLE_SLOTS || size > segment.size - at)
            return false;
        declared->quantization[slot] = segment.bytes + at;
        at += size;
    }
    return true;
}

static bool parse_huffman(Segment segment, Header *header) {
    for (int at = 0; at < segment.size;) {
        int is_ac = segment.bytes[at] >> 4, slot = segment.bytes[at] & 15;
        at++;
        if (is_ac > 1 || slot >= TABLE_SLOTS || segment.size - at < 16)
            return false;
        int symbols = 0;
        for (int length = 0; length < 16; length++)
            symbols += segment.bytes[at + length];
        if (symbols > 256 || 16 + symbols > segment.size - at)
            return false;
        TableSource *tables = is_ac ? header->ac_tables : header->dc_tables;
        tables[slot] = (TableSource){segment.bytes + at, 16 + symbols};
        at += 16 + symbols;
    }
    return true;
}

// The last three bytes only mean something in a progressive file, and some phones write zeros.
static bool parse_scan(Segment segment, Header *header, const Declared *declared) {
    int count = header->component_count;
    if (!declared->components || segment.size != 4 + 2 * count || segment.bytes[0] != count)
        return false;
    for (int number = 0; number < count; number++) {
        const uint8_t *in_frame = declared->components + 3 * number;
        const uint8_t *in_scan = segment.bytes + 1 + 2 * number;
        int slot = in_frame[2], dc_slot = in_scan[1] >> 4, ac_slot = in_scan[1] & 15;
        if (in_scan[0] != in_frame[0] || larger(slot, larger(dc_slot, ac_slot)) >= TABLE_SLOTS)
            return false;
        const uint8_t *table = declared->quantization[slot];
        if (!table || !header->dc_tables[dc_slot].bytes || !header->ac_tables[ac_slot].bytes)
            return false;
        header->components[number] = (Component){table + 1, table[0] >> 4, dc_slot, ac_slot};
    }
    return true;
}

static bool parse_segment(int marker, Segment segment, Header *header, Declared *declared) {
    switch (marker) {
    case BASELINE_FRAME:
    case EXTENDED_FRAME:
        return parse_frame(segment, header, declared);
    case QUANTIZATION_TABLES:
        return parse_quantization(segment, declared);
    case HUFFMAN_TABLES:
        return parse_huffman(segment, header);
    case START_OF_SCAN:
        return parse_scan(segment, header, declared);
    case RESTART_INTERVAL:
        if (segment.size != 2)
            return false;
        header->restart_interval = big_endian(segment.bytes);
        return true;
    case JFIF:
        header->is_bare &= starts_with(segment, "JFIF\0\1", 6);
        return true;
    case COMMENT:
        return true;
    case ADOBE: // Its twelfth byte can declare a colour space, and 1 is YCbCr.
        header->is_bare = false;
        return !starts_with(segment, "Adobe", 5) || segment.size < 12 || segment.bytes[11] == 1 ||
               header->component_count == 1;
    default:
        header->is_bare = false;
        return marker > JFIF && marker <= LAST_APPLICATION;
    }
}

bool parse_header(const uint8_t *file, size_t size, Header *header) {
    if (size < 2 || file[0] != 0xFF || file[1] != START_OF_IMAGE)
        return false;
    *header = (Header){.is_bare = true};
    Declared declared = {0};
    for (size_t at = 2; size - at >= 4 && file[at] == 0xFF;) {
        int marker = file[at + 1];
        if (marker == 0xFF) { // A marker may be padded with these.
            header->is_bare = false;
            at++;
            continue;
        }
        Segment segment = {file + at + 4, big_endian(file + at + 2) - 2};
        if (segment.size < 0 || (size_t)segment.size > size - at - 4)
            return false;
        if (!parse_segment(marker, segment, header, &declared))
            return false;
        at += 4 + (size_t)segment.size;
        if (marker == START_OF_SCAN) {
            header->scan = file + at;
            header->scan_size = size - at;
            return true;
        }
    }
    return false;
}
