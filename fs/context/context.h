/*
 * A context: the folder VOLUME/ID, and its private state in .workfs.
 *
 * Safe beside other threads and nodes. Every function checks the id, and gives
 * -ENOENT, with a remedy, for a context that does not exist.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "fs/volume/volume.h"

/* In a view's root: the worktrees that are being added, each under a name that only its checkout knows. */
#define ASIDE_DIR ".aside"

#define CONTEXT_ID_MAX 128
#define CONTEXT_FILE ".context.json"
#define CONTEXT_SCRATCH ".scratch"
#define CONTEXT_HOME ".home"
/* Like scratch, HOME lasts, counts towards the quota and has no history. */
#define CONTEXT_VAR_TMP CONTEXT_HOME "/.var-tmp"

/* The fault of creating or opening a context that must be unpacked first. */
#define CONTEXT_PACKED (-ENOMEDIUM)

/* What a new or adopted context starts with. */
struct context_defaults {
	const char *agent, *namespace_name;
	int64_t ttl_days;
	int64_t quota_bytes, quota_inodes; /* 0: no limit */
};

struct author {
	char name[256], email[256];
};

/* An open context. It holds the in-use lock, shared, so nobody can delete it. */
struct context {
	struct volume *volume; /* borrowed */
	char id[CONTEXT_ID_MAX + 1];
	int fd;                        /* VOLUME/ID */
	int state_fd;                  /* its folder in .workfs */
	char *state_path;              /* the same, absolute */
	int use_fd;                    /* the in-use lock */
	_Atomic int64_t next_touch_us; /* steady; until then last_accessed_at is recent enough */
	/* The same for context_note_use, as long as the file has this storage_version. */
	_Atomic int64_t next_note_us;
	_Atomic uint64_t noted_version;
	uint64_t author_version; /* author.h */
	struct author author;
};

/* Why an id is refused, or NULL. */
const char *context_id_flaw(const char *id);

/* Touches no file. -EINVAL, with the cause, for an id that is refused. */
int context_check_id(const char *id, struct fault *fault);

/* Returns 1 if it made the context, 0 if there was one. A folder that another tool made is adopted. */
int context_create(struct volume *volume, const char *id, const struct context_defaults *defaults,
		   struct fault *fault);

int context_open(struct volume *volume, const char *id, struct context **ret, struct fault *fault);

/* The same, also if it is packed, for reading the small files of its state. It has no fd. */
int context_open_state(struct volume *volume, const char *id, struct context **ret, struct fault *fault);

void context_close(struct context *context);
DEFINE_AUTO(context, context_close)

/* Whether it surely has no folder, and is not packed either. */
bool context_is_missing(const struct volume *volume, const char *id);

/* False once someone has removed or replaced the context's folder or its state behind our back. */
bool context_is_current(const struct context *context);

/*
 * Runs before each job, so it is cheap when there is nothing to do. Makes scratch and HOME folders again
 * if a job removed or spoiled them, and moves last_accessed_at forward.
 */
int context_prepare(struct context *context, const struct context_defaults *defaults, struct fault *fault);

/* Replaces .context.json atomically, with the keys of changes set and all others kept. */
int context_update(struct context *context, const json_t *changes, struct fault *fault);

/* The keys of .context.json, "path" and "packed". Changes nothing on the volume. */
int context_describe(struct volume *volume, const char *id, json_t **ret, struct fault *fault);

/*
 * {"contexts": [...], "next": ID or null}: up to limit descriptions in order of id, of those that sort after
 * cursor, which starts as "". One that can't be read has "context_id", "path" and "error". Unless only
 * is "", it is the one id that may be listed.
 */
int context_list(struct volume *volume, const char *cursor, const char *only, size_t limit, json_t **ret,
		 struct fault *fault);

/* The descriptions of all pages, as one array. */
int context_list_all(struct volume *volume, json_t **ret, struct fault *fault);

/* -EINVAL for a folder that workfs has not used, and that no .context.json of its own names. */
int context_check_own(struct volume *volume, const char *id, struct fault *fault);

/* Deletes the files and the receipts. -EBUSY while anyone, the caller too, has it open or holds its lease. */
int context_delete(struct volume *volume, const char *id, struct fault *fault);

/* Finishes deletions that a crash interrupted, and removes temporary contexts whose process has ended. */
int volume_sweep(struct volume *volume, struct fault *fault);
