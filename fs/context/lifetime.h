/* What .context.json says about expiry. Private to fs/context. */
#pragma once

#include "fs/context/metadata.h"

#define DAY_US 86400e6

struct lifetime {
	bool names_folder;   /* context_id is the folder's name */
	bool has_ttl;        /* ttl_days is neither absent nor null */
	double ttl_days;     /* negative if it can't be read */
	int64_t accessed_us; /* negative if it can't be read */
	int64_t lag_us;      /* how much later than that the last use may have been */
};

int metadata_lifetime(const struct jsonfile *file, const char *id, struct lifetime *ret, struct fault *fault);
