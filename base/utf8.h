/* Finding where a character of UTF-8 starts. */
#pragma once

#include <stdbool.h>

/* Whether it is one of a character's later bytes, before which text must not be cut. */
static inline bool byte_continues(char byte)
{
	return ((unsigned char)byte & 0xc0) == 0x80;
}
