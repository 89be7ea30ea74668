// Finding the values in the `tf.train.Example`s that shardkit writes, whose order is known.
#include "bulk.h"

#define FRAME_HEADER_BYTES 12
#define READ_AHEAD 4096 // Holds a small record whole, and the small features of a large one.
#define LONGEST_VARINT 10
#define LONGEST_FIELD_HEADER (1 + LONGEST_VARINT)
#define FIELDS_BEFORE_A_VALUE 5
#define DELIMITED 2

typedef struct {
    const uint8_t *start, *at, *end;
} Bytes;

bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; *at < end && shift < 7 * LONGEST_VARINT; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

// Steps into a field that has a length, and gives that.
static bool enter_field(Bytes *bytes, int number, uint64_t *size) {
    return bytes->at < bytes->end && *bytes->at++ == (number << 3 | DELIMITED) &&
           take_varint(&bytes->at, bytes->end, size);
}

// The next `most` bytes of a record, or all that are left.
static bool look_ahead(Example *example, int64_t most, Bytes *bytes) {
    int64_t left = example->end - example->position, size = left < most ? left : most;
    if (left <= 0)
        return false;
    const uint8_t *start =
        look_at(example->window, example->position, size, left < READ_AHEAD ? left : READ_AHEAD);
    if (!start)
        return false;
    *bytes = (Bytes){start, start, start + size};
    return true;
}

bool open_example(Example *example, Window *window, int64_t offset, int64_t size) {
    *example = (Example){window, offset + FRAME_HEADER_BYTES, offset + size};
    Bytes bytes;
    uint64_t length;
    if (!look_ahead(example, LONGEST_FIELD_HEADER, &bytes) || !enter_field(&bytes, 1, &length))
        return false;
    example->position += bytes.at - bytes.start;
    return true;
}

// An entry is its name, and a Feature that holds a list that holds one string or one packed run.
bool next_entry(Example *example, const char *name, size_t name_size, int kind, int64_t *offset,
                int64_t *size) {
    Bytes bytes;
    uint64_t length;
    int64_t longest = FIELDS_BEFORE_A_VALUE * LONGEST_FIELD_HEADER + (int64_t)name_size;
    if (!look_ahead(example, longest, &bytes) || !enter_field(&bytes, 1, &length) ||
        !enter_field(&bytes, 1, &length) || length != name_size ||
        name_size > (size_t)(bytes.end - bytes.at) || memcmp(bytes.at, name, name_size))
        return false;
    bytes.at += name_size;
    if (!enter_field(&bytes, 2, &length) || !enter_field(&bytes, kind, &length) ||
        !enter_field(&bytes, 1, &length))
        return false;
    *offset = example->position + (bytes.at - bytes.start);
    if (length > (uint64_t)(example->end - *offset))
        return false;
    *size = (int64_t)length;
    example->position = *offset + *size;
    return true;
}
