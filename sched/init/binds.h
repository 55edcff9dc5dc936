/*
 * A view without FUSE: process 1 assembles it from bind mounts, in its own mount namespace, on the outline
 * that the view server has made (fs/view/server/bind.h). The rest of the sandbox then treats it as any view.
 *
 * The list starts with the volume's path. Each later item is one letter and a path from the view's root, and
 * they are mounted in order, but for pins, which come last and in reverse. What the volume lacks, or has as
 * something else, is left out, as in a FUSE view.
 */
#pragma once

#include "base/fault.h"

enum bind_kind {
	BIND_SOURCE = '=',    /* mounts nothing: its path, from the volume's root, is for the next item */
	BIND_FOLDER = 'w',    /* that source */
	BIND_BORROWED = 'b',  /* that source, read-only */
	BIND_PINNED = 'p',    /* the folder on itself, so that it can't be renamed */
	BIND_READ_ONLY = 'r', /* what is there on itself, read-only */
	BIND_OUTLINE = 'o',   /* what the outline has there, read-only */
};

/* Does nothing for an empty list. Call it with the daemon's ids, once the mounts are private. */
int binds_apply(const char *view_mount, char *const *binds, struct fault *fault);
