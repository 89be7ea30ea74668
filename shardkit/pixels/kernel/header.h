// Stage 1: the segments before a JPEG's compressed data.
#pragma once

#include "picture.h"

#define TABLE_SLOTS 4

// A Huffman table as the file states it: sixteen counts of codes by length, then the symbols.
typedef struct {
    const uint8_t *bytes;
    int size;
} TableSource;

typedef struct {
    const uint8_t *quantization; // 64 values in zigzag order.
    bool quantization_is_wide;   // Whether each has two bytes.
    int dc_slot, ac_slot;
} Component;

typedef struct {
    int height, width;
    int component_count; // 1 for grey, 3 for YCbCr.
    Component components[3];
    // Luma blocks in an MCU, which is also the number of pixels that share one chroma value.
    int blocks_down, blocks_across;
    TableSource dc_tables[TABLE_SLOTS], ac_tables[TABLE_SLOTS];
    int restart_interval; // MCUs between restart markers, or 0.
    // Whether the header holds only what most files do: no metadata but JFIF 1, and no padding.
    bool is_bare;
    const uint8_t *scan; // The compressed data and all that follows it.
    size_t scan_size;
} Header;

// False unless the file is a JPEG of a kind that the kernel decodes, with a sound header.
bool parse_header(const uint8_t *file, size_t size, Header *header);
