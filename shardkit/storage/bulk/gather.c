// The steps of reading samples that need no GIL: finding the values, and reading them.
#include "samples.h"

#include <sys/stat.h>

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

#define LARGEST_GAP 4096 // Reading across a gap this small costs less than another system call.

// A row of the table is the sample's start, and then these for each value.
enum { OFFSET, SIZE, NOTE_OF_VALUE, COLUMNS_OF_VALUE };

static void unpack_row(const Shard *shard, int64_t row, uint64_t *columns) {
    const uint8_t *at = shard->rows + row * shard->row_size;
    memcpy(columns, shard->lows, (size_t)shard->column_count * sizeof *columns);
    for (Py_ssize_t column = 0; column < shard->column_count; column++)
        for (int byte = 0; byte < shard->widths[column]; byte++)
            columns[column] += (uint64_t)*at++ << 8 * byte;
}

static bool value_in_row(const Shard *shard, const uint64_t *columns, Py_ssize_t place,
                         Value *value) {
    if (place >= (shard->column_count - 1) / COLUMNS_OF_VALUE)
        return false;
    const uint64_t *own = columns + 1 + COLUMNS_OF_VALUE * place;
    uint64_t offset = columns[0] + own[OFFSET], file_size = (uint64_t)shard->file_size;
    value->offset = (int64_t)offset;
    value->size = (int64_t)own[SIZE];
    value->note = (int64_t)own[NOTE_OF_VALUE];
    return offset <= file_size && own[SIZE] <= file_size - offset;
}

static bool parse_number(Encoding encoding, const uint8_t *at, const uint8_t *end,
                         uint64_t *number) {
    if (encoding == VARINT)
        return take_varint(&at, end, number) && at == end;
    bool is_negative = at < end && *at == '-';
    const char *digits = (const char *)at + is_negative;
    int64_t size;
    if (!take_decimal(&digits, (const char *)end, &size))
        return false;
    *number = (uint64_t)(is_negative ? -size : size);
    return digits == (const char *)end;
}

static bool copy_value(Window *window, const Value *value, void *out) {
    if (value->size > LARGEST_SMALL_VALUE)
        return read_exactly(window->descriptor, value->offset, value->size, out);
    const uint8_t *bytes = look_at(window, value->offset, value->size, 0);
    return bytes && memcpy(out, bytes, (size_t)value->size);
}

static bool store_dense(Window *window, const Wanted *wanted, const Value *value, int64_t slot) {
    uint8_t *out = (uint8_t *)wanted->array.buf + slot * wanted->row_size;
    if (wanted->encoding == ELEMENTS)
        return value->size == wanted->row_size && (!value->size || copy_value(window, value, out));
    uint64_t number = (uint64_t)value->note;
    if (wanted->encoding != NOTE) {
        const uint8_t *bytes = look_at(window, value->offset, value->size, 0);
        if (!bytes || !parse_number(wanted->encoding, bytes, bytes + value->size, &number))
            return false;
    }
    for (Py_ssize_t byte = 0; byte < wanted->row_size; byte++, number >>= 8)
        out[byte] = (uint8_t)number;
    return true;
}

static bool take_value(Arena *arena, Window *window, const Wanted *wanted, Value *value,
                       int64_t slot) {
    if (is_dense(wanted->encoding))
        return store_dense(window, wanted, value, slot);
    if (is_read_late(wanted->encoding, value))
        return true;
    char *room = arena_room(arena, (size_t)value->size);
    if (!room || !copy_value(window, value, room))
        return false;
    value->arena_at = arena->used;
    arena->used += (size_t)value->size;
    return true;
}

// One read serves all of a sample's small values, if little else lies between them.
static bool read_together(Window *window, const Value *values, Py_ssize_t count) {
    int64_t start = INT64_MAX, end = 0, needed = 0;
    for (const Value *value = values; value < values + count; value++)
        if (value->size && value->size <= LARGEST_SMALL_VALUE) {
            start = value->offset < start ? value->offset : start;
            end = value->offset + value->size > end ? value->offset + value->size : end;
            needed += value->size;
        }
    bool are_close = needed && end - start <= WINDOW_BYTES && end - start <= needed + LARGEST_GAP;
    return !are_close || look_at(window, start, end - start, 0);
}

static bool gather_listed(Request *request, const Sample *sample, const uint64_t *columns,
                          Window *window, Value *values) {
    for (Py_ssize_t n = 0; n < request->wanted_count; n++)
        if (!value_in_row(sample->shard, columns, request->wanted[n].place, &values[n]))
            return false;
    if (!read_together(window, values, request->wanted_count))
        return false;
    for (Py_ssize_t n = 0; n < request->wanted_count; n++)
        if (!take_value(&request->arena, window, &request->wanted[n], &values[n], sample->slot))
            return false;
    return true;
}

// The table lists only the record, and its Example is walked up to the last value that is wanted.
static bool gather_example(Request *request, const Sample *sample, const uint64_t *columns,
                           Window *window, Value *values) {
    Value record;
    Example example;
    if (!value_in_row(sample->shard, columns, 0, &record) ||
        !open_example(&example, window, record.offset, record.size))
        return false;
    Py_ssize_t n = 0;
    for (Py_ssize_t place = 0; place < request->feature_count && n < request->wanted_count;
         place++) {
        Feature feature = request->features[place];
        if (!next_entry(&example, feature.name, (size_t)feature.name_size, feature.kind,
                        &values[n].offset, &values[n].size))
            return false;
        if (place != request->wanted[n].place)
            continue;
        if (!take_value(&request->arena, window, &request->wanted[n], &values[n], sample->slot))
            return false;
        n++;
    }
    return n == request->wanted_count;
}

static int by_index(const void *a, const void *b) {
    int64_t first = ((const Sample *)a)->index, second = ((const Sample *)b)->index;
    return (first > second) - (first < second);
}

bool gather(Request *request) {
    // In the order of the files, which suits a disk.
    qsort(request->samples, (size_t)request->sample_count, sizeof(Sample), by_index);
    request->values =
        calloc((size_t)(request->sample_count * request->wanted_count) + 1, sizeof(Value));
    Py_ssize_t most_columns = 1;
    for (Py_ssize_t n = 0; n < request->sample_count; n++)
        if (request->samples[n].shard->column_count > most_columns)
            most_columns = request->samples[n].shard->column_count;
    uint64_t *columns = malloc((size_t)most_columns * sizeof *columns);
    Window *window = malloc(sizeof *window);
    bool is_sound = request->values && columns && window;
    for (Py_ssize_t n = 0; is_sound && n < request->sample_count; n++) {
        const Sample *sample = &request->samples[n];
        Value *values = request->values + n * request->wanted_count;
        window->descriptor = sample->shard->descriptor;
        window->start = window->end = 0;
        unpack_row(sample->shard, sample->row, columns);
        if (request->feature_count)
            is_sound = gather_example(request, sample, columns, window, values);
        else
            is_sound = gather_listed(request, sample, columns, window, values);
    }
    free(columns);
    free(window);
    return is_sound;
}

bool read_large(const Request *request) {
    for (Py_ssize_t n = 0; n < request->sample_count * request->wanted_count; n++) {
        const Value *value = &request->values[n];
        int descriptor = request->samples[n / request->wanted_count].shard->descriptor;
        if (value->unread && !read_exactly(descriptor, value->offset, value->size, value->unread))
            return false;
    }
    return true;
}

bool are_unchanged(const Request *request) {
    for (Py_ssize_t n = 0; n < request->shard_count; n++) {
        const Shard *shard = &request->shards[n];
        struct stat status;
        if (fstat(shard->descriptor, &status) ||
            status.st_ctim.tv_sec != shard->changed_ns / 1000000000 ||
            status.st_ctim.tv_nsec != shard->changed_ns % 1000000000)
            return false;
    }
    return true;
}
