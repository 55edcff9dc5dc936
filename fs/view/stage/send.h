/* Brings one entry of the stage to the volume. It uses no lock, and nothing but its arguments. Private. */
#pragma once

#include "fs/view/stage/tree.h"

struct sending {
	struct view *view;
	const struct actor *actor;
	int dir_fd; /* on the volume */
	const char *name;
	int local_fd;
	struct stat local;
	struct stage_damage damage;
	bool is_atomic, is_settling;

	/* The node's and the entry's, which it keeps up to date, also when it fails. */
	bool is_made, is_sent;
	struct backing sent;
	mode_t sent_mode; /* the local one, then */
};

/* Makes the entry if it is not sent, and otherwise updates it. -ESTALE: someone else has changed it. */
int send_entry(struct sending *sending);

/* Gives a file that is on the volume, and open as fd, the entry's name too. */
int send_link(struct sending *sending, int fd);

/* An O_PATH descriptor for what was sent to path. -ESTALE if that is another file now, or with other data. */
int send_reach(const struct view *view, int dir_fd, const char *path, const struct backing *sent,
	       bool checks_data);

/* Opens that, even if its mode does not allow it: the job had it open before the mode was set. */
int send_reopen(int fd, int flags);
