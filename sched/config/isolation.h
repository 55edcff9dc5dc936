/* What a job's sandbox is made with. Process 1 shares this. */
#pragma once

enum isolation {
	ISOLATION_NAMESPACES,
	ISOLATION_CONTAINER,
	ISOLATION_GVISOR,
	ISOLATION_COUNT
};

extern const char *const isolation_names[ISOLATION_COUNT];

struct isolation_config {
	enum isolation mode;
	char *runtime; /* an absolute path, or NULL for the mode's usual program */
};

/* The layers of a job's sandbox. A set of them has the bit 1 << layer for each. */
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
