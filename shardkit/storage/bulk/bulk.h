// Reading many small values in one call, for samples so small that Python's work would be the most.
//
// Nothing here explains a failure. A function that meets anything unexpected says so, and the
// Python code that does the same work then raises the error.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Bytes that are gathered while the GIL is released, to become objects afterwards.
typedef struct {
    char *bytes;
    size_t used, size;
} Arena;

// Room for `size` more bytes after those used, or NULL. It moves the earlier ones.
char *arena_room(Arena *arena, size_t size);

// False unless all `size` bytes were read.
bool read_exactly(int descriptor, int64_t offset, int64_t size, void *out);

#define WINDOW_BYTES 16384

// The part of a file that was read last.
typedef struct {
    int descriptor;
    int64_t start, end;
    uint8_t bytes[WINDOW_BYTES];
} Window;

// `size` bytes from `offset`, or NULL. If the window does not hold them, it is moved there and
// takes `ahead` bytes if that is more. Both must be within WINDOW_BYTES.
const uint8_t *look_at(Window *window, int64_t offset, int64_t size, int64_t ahead);

// Reads the entries of a `tf.train.Example` in a TFRecord, one after another.
typedef struct {
    Window *window;
    int64_t position, end;
} Example;

// `offset` and `size` are those of a record with its frame.
bool open_example(Example *example, Window *window, int64_t offset, int64_t size);

// Finds the value of the next entry, which must have this name and kind of list.
bool next_entry(Example *example, const char *name, size_t name_size, int kind, int64_t *offset,
                int64_t *size);

// False if the varint does not end before `end`.
bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value);

// Takes the digits at `*at`. False if there are none, or more than surely fit.
bool take_decimal(const char **at, const char *end, int64_t *value);

// The module's functions. `_bulk.pyi` describes them.
PyObject *py_read_files(PyObject *module, PyObject *arguments);
PyObject *py_stat_files(PyObject *module, PyObject *paths);
PyObject *py_read_samples(PyObject *module, PyObject *arguments);
PyObject *py_parse_tar_index(PyObject *module, PyObject *arguments);
