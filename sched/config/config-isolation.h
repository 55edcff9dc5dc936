/* The keys of workfs.json that say what a job's sandbox is made with. */
#pragma once

#include "base/jsonfile.h"

enum isolation {
	ISOLATION_NAMESPACES,
	ISOLATION_CONTAINER,
	ISOLATION_GVISOR,
	ISOLATION_COUNT
};

extern const char *const isolation_names[ISOLATION_COUNT];

struct isolation_config {
	enum isolation mode;
	char *runtime; /* an absolute path, or NULL for the mode's usual program */
};

/* Reads the member "isolation" or "oci_runtime". */
int isolation_config_read(const struct jsonfile *file, const struct jsonfile_member *member,
			  struct isolation_config *config, struct fault *fault);
