/*
 * The list of steps that makes a job's file tree, and the code that carries it out.
 *
 * It takes two passes. The first still has the host's tree and the daemon's ids,
 * and takes hold of every source as a detached mount. The second runs inside an
 * empty root, so no target and no link on the way to one can lead to the host.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"
#include "sched/init/init.h"

enum mount_step_kind {
	STEP_FOLDER,  /* makes target, and the folders above it */
	STEP_FILE,    /* writes source, a text, to target */
	STEP_LINK,    /* a link to source, unless something is at target already */
	STEP_SHOW,    /* the host's source, or else its target, with all mounts beneath it, read-only */
	STEP_SUPPLY,  /* shows source, a text, at target, even over a file that is there */
	STEP_DEVICE,  /* the host's device target */
	STEP_MASK,    /* covers target with an empty folder or file */
	STEP_DENY,    /* covers the programs and paths that the policy denies */
	STEP_SEAL,    /* makes everything so far read-only */
	STEP_KEEP,    /* leaves everything so far behind as a prepared tree, and goes on in a copy */
	STEP_PROC,    /* this PID namespace's proc */
	STEP_PTS,     /* a new devpts, with source as its options */
	STEP_TMPFS,   /* a new tmpfs, with source as its options */
	STEP_UNSEAL,  /* the same over a folder of the sealed root, with what is in that still there */
	STEP_CGROUP,  /* the hierarchy of the v1 controller source, or else v2's */
	STEP_SCRATCH, /* the folder source within the view */
	STEP_VIEW,    /* the view itself */
};

struct mount_step {
	enum mount_step_kind kind;
	const char *target, *source;
	bool is_file;     /* STEP_SHOW, STEP_DEVICE: not a folder */
	bool is_optional; /* left out if the job can't reach the target, or that can't be made */
	int mount_fd;     /* between the passes */
};

struct mount_steps {
	const struct init_settings *settings;
	struct mount_step *items;
	size_t count, capacity;
	bool out_of_memory;       /* some mount_steps_add failed */
	bool old_root_is_covered; /* by mount_steps_run, as pivot_root was refused */
	int tree_fd; /* with TREE_COPY, what to start from; after STEP_KEEP, what was kept, or -1 */
};

void mount_steps_add(struct mount_steps *steps, struct mount_step step);
void mount_steps_put(struct mount_steps *steps, enum mount_step_kind kind, const char *target,
		     const char *source);

/* Whether a STEP_SHOW has the path as its target, or beneath that, and no later STEP_MASK. */
bool mount_steps_show(const struct mount_steps *steps, const char *path);

/* Adds a link at target that says what the one at path does. */
void mount_steps_copy_link(struct mount_steps *steps, const char *target, const char *path);

/* A string for a step. Without memory it is "", and out_of_memory is set. */
PRINTF_LIKE(2) const char *mount_steps_text(struct mount_steps *steps, const char *format, ...);

/* Whether STEP_UNSEAL has put a tmpfs there. It leaves a link alone, and what sandbox.paths shows. */
bool mount_steps_is_own_tmpfs(const char *path);

/* The steps for the view come last, since taking hold of it may cover the host's /dev. */
int mount_steps_open_sources(struct mount_steps *steps, struct fault *fault);

/* Needs mapped ids, to create files. Leaves the process in the new root, with the host's tree gone or
 * covered. */
int mount_steps_run(struct mount_steps *steps, struct fault *fault);
