// Positional reads, and the memory that they go into.
#include "bulk.h"

#include <errno.h>
#include <unistd.h>

#define SMALLEST_ARENA (1 << 16)
#define LARGEST_READ (1 << 30) // Some systems refuse 2 GiB.

char *arena_room(Arena *arena, size_t size) {
    if (!arena->bytes || size > arena->size - arena->used) {
        if (size > SIZE_MAX / 4 - arena->used)
            return NULL;
        size_t wanted = 2 * (arena->used + size) + SMALLEST_ARENA;
        char *bytes = realloc(arena->bytes, wanted);
        if (!bytes)
            return NULL;
        arena->bytes = bytes;
        arena->size = wanted;
    }
    return arena->bytes + arena->used;
}

bool read_exactly(int descriptor, int64_t offset, int64_t size, void *out) {
    for (int64_t done = 0; done < size;) {
        size_t wanted = (size_t)(size - done < LARGEST_READ ? size - done : LARGEST_READ);
        ssize_t count = pread(descriptor, (char *)out + done, wanted, offset + done);
        if (count > 0)
            done += count;
        else if (!count || errno != EINTR)
            return false;
    }
    return true;
}

const uint8_t *look_at(Window *window, int64_t offset, int64_t size, int64_t ahead) {
    if (offset < window->start || offset + size > window->end) {
        int64_t wanted = ahead > size ? ahead : size;
        window->start = window->end = offset;
        if (wanted > WINDOW_BYTES ||
            !read_exactly(window->descriptor, offset, wanted, window->bytes))
            return NULL;
        window->end = offset + wanted;
    }
    return window->bytes + (offset - window->start);
}
