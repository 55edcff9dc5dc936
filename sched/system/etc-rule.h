/*
 * Decides which files of the host's /etc jobs see, of those that everyone may read: the ones that are still
 * as their packages ship them, and the ones that installed software is known to have generated. So whatever a
 * site adds or edits, which is where its secrets are, stays out. Paths are relative to /etc.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/table.h"

/* A zeroed one knows no package. */
struct etc_rule {
	struct table shipped;
};

enum etc_class {
	ETC_LEFT_OUT,  /* with all that is beneath it */
	ETC_GENERATED, /* shown whatever package it is from */
	ETC_PACKAGED,  /* a file is shown only as it was shipped */
};

#define ETC_RECORD_COUNT 2
extern const char *const etc_records[ETC_RECORD_COUNT];

/* Reads etc_records, which may be missing. 0 or -ENOMEM. */
int etc_rule_load(struct etc_rule *rule);
void etc_rule_clear(struct etc_rule *rule);

bool name_suggests_secret(const char *name);

/* Whether the folder is on the way to something generated, as ssl is to ssl/certs. */
bool etc_holds_generated(const char *path);

/* Ask it of the folders above the path first. parent is the answer for the nearest. */
enum etc_class etc_classify(const char *path, enum etc_class parent);

/* Whether the file is worth reading. */
bool etc_rule_is_shipped(const struct etc_rule *rule, const char *path);

bool etc_rule_shows(const struct etc_rule *rule, const char *path, enum etc_class class, const char *data,
		    size_t size);
