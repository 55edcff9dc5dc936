/*
 * What the daemon asks of workfs-pack, the only program that links libarchive. Needs no libarchive.
 *
 * The program is started for one request, which it reads from its standard input. That socket then carries
 * its frames: any number of PACK_PROGRESS, and one PACK_RESULT or PACK_FAULT.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/program.h"
#include "fs/context/usage-scan.h"

enum pack_op {
	PACK_WRITE,  /* files and state -> archive, a file, which is flushed and read back. {"stamp"} */
	PACK_CHECK,  /* -EBUSY unless files and state still have the stamp. {} */
	PACK_EXPORT, /* files and state -> archive, a stream. {} */
	PACK_UNPACK, /* archive -> files, an empty folder, which gets both. {"context_id", "warnings"} */
	PACK_IMPORT, /* the same, for an archive that anyone may have made */
	PACK_COPY,   /* files and state -> tree, an empty folder. {"context_id", "stamp", "warnings"} */
};

enum {
	PACK_PROGRESS = 'p', /* int64_t[2]: the bytes that are done, and about how many there are */
	PACK_RESULT = 'r',
	PACK_FAULT = 'f',
};

struct pack_request {
	enum pack_op op;
	int archive_fd, files_fd, state_fd, tree_fd; /* -1 where the op has no use for one */
	bool is_local;                               /* the volume */
	bool is_fork;                                /* the walk meets only what a fork gets */
	bool keeps_modes; /* it gives -EACCES rather than open up what is closed to its owner */
	char context_id[CONTEXT_ID_MAX + 1];
	char stamp[64];
	int64_t total_bytes;
	struct amount job_limit,
		other_limit; /* of an import or a copy: for what counts against a quota, and the rest */
};

/* Shared with another thread. */
struct pack_progress {
	_Atomic int64_t done, total;
	atomic_bool gives_up; /* ends the call with -ECANCELED */
	/* Optional. On the calling thread, many times a second. A fault ends the call, and is the call's. */
	int (*check)(struct pack_progress *progress, struct stall *stall, struct fault *fault);
};

/* Blocks until the program has ended. Thread-safe. */
int pack_call(const struct pack_request *request, struct pack_progress *progress, json_t **ret,
	      struct fault *fault);
