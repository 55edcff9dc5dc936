/*
 * Patterns for paths. Within one name "*", "?" and "[...]" work as in the shell, and match a leading dot
 * too; a backslash quotes. A name that is just "**" stands for any number of names, none included.
 */
#pragma once

#include <stdbool.h>

#define GLOB_NAMES_MAX 63

/* Names are separated by slashes; empty ones don't count. False if the pattern has too many names. */
bool glob_matches(const char *pattern, const char *path);
