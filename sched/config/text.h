/* Checks of the strings in workfs.json. */
#pragma once

#include <stdbool.h>

#define NAME_SIZE_MAX 253
#define PATH_SIZE_MAX 4095

bool text_is_variable_name(const char *name);

/* Whether it could name a Kubernetes object. Such a name needs no escaping in a URL's path. */
bool text_is_object_name(const char *name);

/* Drops empty and "." components. False if one is "..", whose meaning depends on links. */
bool text_normalize_path(const char *path, char *out);
