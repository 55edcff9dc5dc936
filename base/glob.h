/*
 * Patterns for paths. Within one name "*", "?" and "[...]" work as in the shell, and match a leading dot
 * too; a backslash quotes. A name that is just "**" stands for any number of names, none included.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GLOB_NAMES_MAX 63

/* Names are separated by slashes; empty ones don't count. False if the pattern has too many names. */
bool glob_matches(const char *pattern, const char *path);

/* Whether the pattern can match the path, a folder above it or something beneath it. */
bool glob_meets(const char *pattern, const char *path);

/*
 * The same, a name at a time, for walking a tree. A state has a bit for each place in the pattern that the
 * names so far can lead to. At 0, nothing beneath can match.
 */
struct glob {
	const char *names[GLOB_NAMES_MAX]; /* into the pattern, which must outlive this */
	unsigned count;
	uint64_t spans; /* a bit for each "**" */
};

/* False if the pattern has too many names. */
bool glob_compile(const char *pattern, struct glob *ret);

uint64_t glob_start(const struct glob *glob);

/* name ends at a slash or a NUL. */
uint64_t glob_step(const struct glob *glob, uint64_t state, const char *name);

bool glob_accepts(const struct glob *glob, uint64_t state);

/* True if name would be matched next by a part of the pattern that has no wildcard. */
bool glob_spells(const struct glob *glob, uint64_t state, const char *name);

/* A simpler kind of pattern: "*" is any text, slashes included, and nothing else is special. */
bool glob_stars_match(const char *pattern, const char *text);

/* The same, with another character in the place of "*". The time is linear in the two sizes. */
bool glob_wildcards_match(const char *pattern, size_t pattern_size, const char *text, size_t size,
			  char wildcard);
