/* The entry point that every libFuzzer target defines. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline const char *temporary_dir(void)
{
	const char *path = getenv("TMPDIR");

	return path ? path : "/tmp";
}
