/* Confines the process of one call, before it reads anything that a job or a remote wrote. */
#pragma once

#include "worktree/common/git.h"

/* What a call may reach besides its own context, its base, and the bases' locks. */
enum {
	REACH_BASES = 1,      /* all of .repos, and for reading, every context's records */
	REACH_SOURCE = 2,     /* sockets, programs such as git and ssh, and any file for reading */
	REACH_NEW_BASE = 4,   /* with REACH_BASES: .repos is made if there is none */
	REACH_ONLY_READS = 8, /* less than usual: it can't change the context's files */
};

/* A layer that the kernel lacks is left out. */
int restrict_call(const struct git_call *call, unsigned reach, struct fault *fault);
