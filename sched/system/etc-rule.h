/*
 * Decides which files of the host's /etc jobs see whole, of those that everyone may read: the ones that are
 * still as their packages ship them. So whatever a site adds or edits, which is where its secrets are, stays
 * out, but for what etc-shapes.h takes from it. Paths are relative to /etc.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "sched/system/shipped.h"

#define ETC_RECORD_COUNT 2
extern const char *const etc_records[ETC_RECORD_COUNT];

/* Reads etc_records, which may be missing. 0 or -ENOMEM. */
int etc_rule_load(struct shipped *shipped);

bool name_suggests_secret(const char *name);
bool data_holds_private_key(const char *data, size_t size);

/* With all that is beneath it, whatever package it is from. */
bool etc_is_left_out(const char *path);
