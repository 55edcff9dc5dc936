/* A secret's text, and the file that holds it. No fault's text holds a secret. */
#pragma once

#include "base/fault.h"
#include "base/landlock.h"

#define SECRET_SIZE_MAX 16384

/* Drops a byte order mark and final line ends. *ret is malloc'd: one line, and never empty. */
int secret_parse(const char *data, size_t size, char **ret, struct fault *fault);

/* The same for a regular file, through any links. The fault doesn't name the file. */
int secret_load(const char *path, char **ret, struct fault *fault);

/* Allows reading in the folder of path and of each link that it leads through: a rule can't follow a name. */
int secret_allow(const char *path, const struct landlock *landlock);

/* What to hide so that path can't be read: its Kubernetes volume, or else the real file. malloc'd, or NULL.
 */
char *secret_hiding_place(const char *path);
