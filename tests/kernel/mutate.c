// Puts files, and seeded mutations of them, through the fuzz target: mutate COUNT FILE...
//
// It prints how many inputs decoded whole, and a checksum of all results that must be the same on
// every processor.
#include <inttypes.h>
#include <string.h>

#include "fuzz.h"
#include "random.h"

#define LARGEST_FILE (1 << 20)
#define HEADER_BYTES 640 // About where the compressed data of most files starts.
#define MOST_CHANGES 4
#define LONGEST_RUN 40

static int change(uint64_t *state, uint8_t *bytes, int size) {
    static const uint8_t TELLING[] = {0, 1, 2, 0x11, 0x12, 0x21, 0x22, 0xD0, 0xD9, 0xF0, 0xFF};
    int last = size > HEADER_BYTES && between(state, 0, 1) ? HEADER_BYTES : size - 1;
    int at = between(state, 0, last);
    int run = between(state, 1, size - at < LONGEST_RUN ? size - at : LONGEST_RUN);
    switch (between(state, 0, 7)) {
    case 0: // Cut, with an end marker.
        memcpy(bytes + at, "\xFF\xD9", 2);
        return at + 2;
    case 1: // Cut, with none.
        return at + 1;
    case 2: // Remove a run.
        memmove(bytes + at, bytes + at + run, (size_t)(size - at - run));
        return size > run ? size - run : 1;
    case 3: // Repeat a run.
        memmove(bytes + at + run, bytes + at, (size_t)(size - at));
        return size + run;
    case 4:
        bytes[at] = TELLING[between(state, 0, sizeof TELLING - 1)];
        return size;
    case 5:
        bytes[at] = (uint8_t)next_random(state);
        return size;
    default:
        bytes[at] ^= (uint8_t)(1 << between(state, 0, 7));
        return size;
    }
}

// In memory of just its size, so that the sanitizer sees a read past the end.
static void try_input(const uint8_t *bytes, int size) {
    uint8_t *exact = malloc((size_t)size);
    REQUIRE(exact);
    LLVMFuzzerTestOneInput(memcpy(exact, bytes, (size_t)size), (size_t)size);
    free(exact);
}

int main(int count, char **arguments) {
    static uint8_t good[LARGEST_FILE], changed[LARGEST_FILE + MOST_CHANGES * LONGEST_RUN];
    uint64_t state = 0;
    for (int number = 2; number < count; number++) {
        FILE *file = fopen(arguments[number], "rb");
        REQUIRE(file);
        int good_size = (int)fread(good, 1, sizeof good, file);
        fclose(file);
        try_input(good, good_size);
        for (int left = atoi(arguments[1]); left; left--) {
            int size = good_size;
            memcpy(changed, good, (size_t)size);
            for (int changes = between(&state, 1, MOST_CHANGES); changes; changes--)
                size = change(&state, changed, size);
            try_input(changed, size);
        }
    }
    printf("%d %" PRIx64 "\n", files_decoded, checksum_of_results);
    return 0;
}
