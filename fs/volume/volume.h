/*
 * The shared folder, and the version of its layout.
 *
 * Everything in fs/volume and fs/context may block on the storage. A volume is thread-safe.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define VOLUME_FORMAT 1

struct volume {
	char *path;
	int fd;                        /* the volume's root */
	int state_fd;                  /* .workfs */
	bool is_local;                 /* on a filesystem that only one kernel can have mounted */
	int contexts_fd;               /* .workfs/contexts */
	int trash_fd;                  /* .workfs/trash */
	_Atomic int running_fd;        /* clock-record.c's */
	_Atomic bool is_reserve_short; /* reserve.c's */
	bool ignores_case;
};

/* Opens the existing folder at path, and sets up .workfs on first use. Refuses a newer format. */
int volume_open(const char *path, struct volume **ret, struct fault *fault);
void volume_close(struct volume *volume);
DEFINE_AUTO(volume, volume_close)

/* What is_local would be for a volume on the filesystem of fd. */
bool storage_is_local(int fd);

/* -EMEDIUMTYPE if it ignores letter case. Nothing but an export may use such a volume. */
int volume_check_case(const struct volume *volume, struct fault *fault);

/* Gives a fault that a full or a read-only volume has caused its remedy. Returns its code. */
int volume_explain(struct fault *fault);

/* The time that the storage gives a file now, or 0 if the volume can't be written to. */
int64_t volume_time_us(const struct volume *volume);

/*
 * Sets the wall clock of this process (base/clock.h) by the time that the storage gives a file. Returns by
 * how many seconds the node's is ahead of that. A volume that can't be written to leaves it as it is.
 */
int64_t volume_follow_clock(const struct volume *volume);
