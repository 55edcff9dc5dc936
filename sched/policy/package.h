/* Which package an argument of pip, npm or conda names, and where it would be fetched from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "sched/net/remote.h"

#define PACKAGE_NAME_MAX 256

enum ecosystem {
	ECOSYSTEM_PIP,
	ECOSYSTEM_NPM,
	ECOSYSTEM_CONDA,
	ECOSYSTEM_OTHER,
};

/* A string is empty if the text does not give it. */
struct package {
	char names[2][PACKAGE_NAME_MAX]; /* normalised: as stated, and as its file or an alias's target is
					    called */
	char url[REMOTE_SIZE_MAX + 1];   /* cut short at a size that remote_parse refuses */
	bool is_git;                     /* url is a git remote, without "git+" or a revision */
};

/* Lower case; and but for npm, each run of "-", "_" and "." becomes "-". Cuts a name that is too long. */
void package_normalize(enum ecosystem ecosystem, const char *name, size_t size, char out[PACKAGE_NAME_MAX]);

void package_parse(enum ecosystem ecosystem, const char *text, struct package *ret);
