/* Notes what paths of the host lead to, and when that last changed, to tell later whether any has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A zeroed one is empty. */
struct stamps {
	struct stamp *items;
	size_t count;
	/*
	 * The first, after which nothing is added. -EAGAIN: something changed so recently that another change
	 * might leave the same times. -E2BIG: there are too many paths.
	 */
	int error;
};

/* Both return whether the path leads anywhere, and false after an error. Of a passage, no time is noted. */
bool stamps_add(struct stamps *stamps, const char *path);
bool stamps_add_passage(struct stamps *stamps, const char *path);

bool stamps_have(const struct stamps *stamps, const char *path);
bool stamps_are_current(const struct stamps *stamps);
void stamps_clear(struct stamps *stamps);
