/* The table of what workfs doctor tries, in order. */
#pragma once

#include <stdbool.h>

#include "base/verdict.h"
#include "tools/doctor/probe-dir.h"

enum check_id {
	CHECK_USER_NAMESPACES,
	CHECK_PROC,
	CHECK_LANDLOCK,
	CHECK_CGROUPS,
	CHECK_CAPABILITIES,
	CHECK_NFTABLES,
	CHECK_SOCK_DIAG,
	CHECK_RAW_SOCKETS,
	CHECK_THREADS,
	CHECK_PROGRAMS,
	CHECK_RIPGREP,
	CHECK_PLACES,
	CHECK_CONFIG,
	CHECK_POLICY,
	CHECK_LIMITS,
	CHECK_IO_URING,
	CHECK_RUNTIME,
	CHECK_FUSE,
	CHECK_SANDBOX,
	CHECK_VOLUME,
	CHECK_FORMAT,
	CHECK_MOUNT_OPTIONS,
	CHECK_ROOM,
	CHECK_WRITE,
	CHECK_FLOCK,
	CHECK_RECORD_LOCKS,
	CHECK_EXCLUSIVE_CREATE,
	CHECK_RENAME,
	CHECK_OWNER,
	CHECK_STAGE,
	CHECK_SECOND_MOUNT,
	CHECK_SECOND_MOUNT_OPTIONS,
	CHECK_SECOND_FLOCK,
	CHECK_SECOND_RECORD_LOCKS,
	CHECK_SECOND_EXCLUSIVE_CREATE,
	CHECK_SECOND_VISIBILITY,
	CHECK_DAEMON,
	CHECK_CLEANUP,
	CHECK_COUNT
};

/* As typed, or NULL: resolving a path can hang. */
struct check_paths {
	const char *volume, *config, *second_mount;
};

struct finding {
	int verdict;
	struct fault fault;
};

/* Zeroed at first. It holds no pointer, and is shared with the process that waits for the checks. */
struct outcome {
	_Atomic int done; /* so many findings are final */
	struct finding findings[CHECK_COUNT];
	struct probe_dir in_runtime, on_volume;
};

const char *check_name(enum check_id id);

/* Describes a check whose process died. Returns the verdict. */
int check_died(struct fault *fault);

/* Runs them all. It can hang, so give it a process of its own. */
void checks_run(const struct check_paths *paths, struct outcome *outcome);

/* Removes what a run that was killed has left. It can hang too. */
int checks_clean_up(struct outcome *outcome, struct fault *fault);
