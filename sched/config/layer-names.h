/* The layers of a job's sandbox. A set of them has the bit 1 << layer for each. */
#pragma once

enum layer {
	LAYER_NAMESPACES,
	LAYER_LANDLOCK,
	LAYER_SECCOMP,
	LAYER_COUNT
};

/* As in receipts and workfs.json. */
static inline const char *layer_name(enum layer layer)
{
	static const char *const names[LAYER_COUNT] = { "namespaces", "landlock", "seccomp" };

	return names[layer];
}
