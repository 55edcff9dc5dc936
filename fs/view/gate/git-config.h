/*
 * The config that trusted git gets for a repository whose own was written by a job: the settings that it
 * needs to read the repository and to know its remotes, and none that can name a program or another file.
 *
 * The result is written afresh from a fixed list of keys. So a line that git would read differently can cost
 * a setting, but can't add one.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

#define GIT_CONFIG_MAX (1 << 20) /* of a file that is read, and of the result */
#define GIT_CONFIG_TEXT_MAX 4096 /* a longer name or value is left out */

/* Appends to an empty buffer. A malformed line is passed over. */
int git_config_filter(const char *text, size_t size, struct buffer *ret);

/* True if git_config_filter leaves out no setting, other than those that workfs gives a private copy. */
bool git_config_is_harmless(const char *text, size_t size);

/* True for a result of git_config_filter that nobody has edited. Its first line has a digest of the rest. */
bool git_config_is_generated(const char *text, size_t size);
