/* What packages' records say that they installed: names, most of them with a checksum. */
#pragma once

#include <stddef.h>

#include "base/table.h"
#include "sched/system/package-records.h"

/* A zeroed one knows no package. */
struct shipped {
	struct table records;
};

/* Adds the lines of a file, which may be missing, that parse takes. 0 or -ENOMEM. */
int shipped_load(struct shipped *shipped, const char *path, bool (*parse)(char *, struct package_record *));
void shipped_clear(struct shipped *shipped);

bool shipped_has(const struct shipped *shipped, const char *name);
bool shipped_is_unchanged(const struct shipped *shipped, const char *name, const char *data, size_t size);
