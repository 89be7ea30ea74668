// Memory for the stages.
#include "picture.h"

#include <stdlib.h>

bool scratch_reserve(Scratch *scratch, size_t size) {
    if (size <= scratch->size)
        return true;
    scratch_free(scratch);
#ifndef EXACT_SCRATCH // The sanitizer tests define it, so that no spare byte hides an overrun.
    size += size / 4; // Or each slightly larger sample would allocate again.
#endif
    void *data;
    if (posix_memalign(&data, 64, size))
        return false;
    *scratch = (Scratch){data, size};
    return true;
}

void scratch_free(Scratch *scratch) {
    free(scratch->data);
    *scratch = (Scratch){NULL, 0};
}

bool picture_reserve(Picture *picture, Scratch *scratch, int height, int width, int planes) {
    size_t pitch = (size_t)round_up(width + ROW_SLACK, 32);
    if ((size_t)height > SIZE_MAX / 4 / pitch)
        return false;
    size_t plane_size = pitch * (size_t)height;
    if (!scratch_reserve(scratch, plane_size * (size_t)planes))
        return false;
    *picture = (Picture){.pitch = (ptrdiff_t)pitch, .height = height, .width = width};
    for (int plane = 0; plane < 3; plane++)
        picture->planes[plane] = scratch->data + plane_size * (size_t)(plane % planes);
    return true;
}
