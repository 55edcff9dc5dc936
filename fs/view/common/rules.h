/*
 * File rules: denials, each {"access": "read" | "write" | "delete", "pattern": GLOB, "rule": TEXT}. A pattern
 * (base/glob.h, as jsonx_bytes) is relative to the view's root, and covers all beneath what it matches.
 * "rule" only names it in a fault. This file knows paths alone: access.h applies it to inodes.
 *
 * The last may be {"exempt": [PATH...]}: nothing is denied at exactly these paths.
 *
 * Rules never change once parsed.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/fault.h"
#include "base/glob.h"

#define RULES_MAX 10000
#define RULE_PATTERN_MAX 4096

/* The state of a path that is covered. Any other is a state of the rule's glob. */
#define RULE_COVERED UINT64_MAX

enum {
	DENY_READ = 1,
	DENY_WRITE = 2,
	DENY_DELETE = 4, /* comes with DENY_WRITE too */
};

struct rule {
	unsigned denies;
	char *pattern;
	struct glob glob;
};

struct rules {
	json_t *source;
	json_t *exempt; /* its keys; or NULL */
	atomic_uint refs;
	unsigned generation; /* no other rules of this process have it; never 0 */
	size_t count;
	struct rule items[];
};

/* An empty array gives NULL. */
int rules_parse(const json_t *array, struct rules **ret, struct fault *fault);

/* Another reference, which passes NULL through. rules_free gives one up. */
struct rules *rules_hold(struct rules *rules);
void rules_free(struct rules *rules);
DEFINE_AUTO(rules, rules_free)

/* Whether any of them, which may be NULL, denies reading. */
bool rules_deny_reading(const struct rules *rules);

/* All that is denied at path. */
unsigned rules_denied(const struct rules *rules, const char *path);

/* The state at path, and at a name inside a folder. */
uint64_t rule_state(const struct rule *rule, const char *path);
uint64_t rule_step(const struct rule *rule, uint64_t state, const char *name);
