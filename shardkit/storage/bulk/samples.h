// A request for some values of many samples, and its three steps.
//
// `gather` reads without the GIL. Numbers go straight to their columns, and the bytes of small
// objects into an arena. `deliver` takes the GIL to make the objects. Large ones are made empty,
// and `read_large` fills them without the GIL again.
#pragma once

#include "bulk.h"

// As `Encoding` in formats/bulk.py has them.
typedef enum {
    ELEMENTS,
    DECIMAL,
    VARINT,
    NOTE,
    BYTES,
    TEXT,
    ESCAPED_TEXT,
    JSON_TEXT,
    JPEG_OR_PIXELS,
    ENCODINGS
} Encoding;

// Larger values are read straight to where they belong.
#define LARGEST_SMALL_VALUE 8192

// A shard's `ExtentTable`: each column is its lowest value plus a number of `widths` bytes.
typedef struct {
    int descriptor;
    int64_t file_size, changed_ns;
    const uint8_t *rows, *widths;
    const char *lows; // An int64 for each column.
    Py_ssize_t column_count, row_size;
} Shard;

typedef struct {
    Encoding encoding;
    Py_ssize_t place; // The number of the value in the table, or of its feature in an Example.
    PyObject *column, *make;
    Py_buffer array; // Of a dense column.
    Py_ssize_t row_size;
} Wanted;

typedef struct {
    const char *name;
    Py_ssize_t name_size;
    int kind;
} Feature;

typedef struct {
    int64_t index, slot, row;
    const Shard *shard;
} Sample;

// One wanted value of one sample.
typedef struct {
    int64_t offset, size, note;
    size_t arena_at;
    char *unread; // The memory of a large object.
} Value;

typedef struct {
    Shard *shards; // Those that the samples lie in.
    Sample *samples;
    Wanted *wanted;    // In the order of their places.
    Feature *features; // None, unless each sample is a record that holds an Example.
    Value *values;     // By sample, and then in the order of `wanted`.
    Py_ssize_t shard_count, sample_count, wanted_count, feature_count;
    Arena arena;
    PyObject *unread_objects; // A list that keeps them alive while they are read into, or NULL.
} Request;

static inline bool is_dense(Encoding encoding) {
    return encoding <= NOTE;
}

static inline bool is_read_late(Encoding encoding, const Value *value) {
    return (encoding == BYTES || encoding == JPEG_OR_PIXELS) && value->size > LARGEST_SMALL_VALUE;
}

// Each is false if a read fails or a value is damaged. Only `deliver` may set an exception.
bool gather(Request *request);
bool deliver(Request *request);
bool read_large(const Request *request);

// Whether no shard was written to. Asked after the last read, it covers all that was read.
bool are_unchanged(const Request *request);
