/* A request's target, "/path?query": strict percent-decoding, and matching against a route's pattern. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define TARGET_QUERY_MAX 1024
#define TARGET_VALUES_MAX 8

struct target_pair {
	const char *name, *value;
};

struct target {
	char *path;            /* as it was sent */
	const char *raw_query; /* likewise, without the "?"; NULL if there is none */
	struct target_pair *query;
	size_t query_count;

	/* Of the last pattern that matched. */
	const char *pattern;
	const char *values[TARGET_VALUES_MAX];

	char *query_text, *value_text; /* private */
};

/* Call target_clear afterwards, also after a fault. */
int target_parse(struct target *target, const char *text, struct fault *fault);
void target_clear(struct target *target);

/* exchange.h describes patterns. An escaped "/" separates no segments. */
bool target_match(struct target *target, const char *pattern);

/* What {name} matched, decoded, or NULL. */
const char *target_value(const struct target *target, const char *name);
