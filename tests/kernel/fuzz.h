// The fuzz target, and what it has seen so far.
#pragma once

#include <stddef.h>
#include <stdint.h>

extern uint64_t checksum_of_results;
extern int files_decoded;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
