/*
 * Exchanging a context's files for one archive, and back. fs/pack makes and reads the archive.
 *
 * In a context's state:
 *
 *     pack.tmp/      drafts, of whoever holds pack.lock
 *     packed/        the mark. While it is there the context can't be opened.
 *     packed/tree/   files/ and state/, as in an archive
 *     pack.tar.zst   the archive
 *
 * One rule decides after a crash at any step. If the archive is there, it is the context and the tree is
 * waste. If not, the tree is the context, and is moved into place.
 *
 * The small files of the state stay where they are, so that grants and limits can be read meanwhile, and
 * they win over their copies in the archive. Safe beside other threads and nodes.
 */
#pragma once

#include <sys/stat.h>

#include "fs/context/expiry.h"
#include "fs/context/usage-scan.h"

#define PACK_FILES "files"
#define PACK_STATE "state"
#define PACK_ARCHIVE "pack.tar.zst"

/* For an id: the state of its draft, from the volume's root. */
#define PACK_DRAFT_STATE_FORMAT ".workfs/contexts/%s/pack.tmp/tree/" PACK_STATE

/* Whether an entry of a context's state belongs in its archive. */
bool pack_takes_state(const char *name);

/* 1 if the context is packed, and then *ret is its archive's status, or zeroed. Neither locks nor writes. */
int pack_find(const struct volume *volume, const char *id, struct stat *ret);

/* The right to pack or unpack one context, and room for the work. */
struct pack {
	struct volume *volume;
	const char *id;
	int state_fd, use_fd, lease_fd, lock_fd;
	int archive_fd, tree_fd;
};

#define PACK_CLOSED                                                                                          \
	(struct pack)                                                                                        \
	{                                                                                                    \
		.state_fd = -1, .use_fd = -1, .lease_fd = -1, .lock_fd = -1, .archive_fd = -1, .tree_fd = -1 \
	}

/* Removes the drafts, and lets go. */
void auto_pack_close(struct pack *pack);

/* Gives an empty archive_fd. The context, whose id is borrowed, must be closed before the commit. */
int pack_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault);

/* Fails if the folders differ from the archive. */
typedef int pack_checker(void *data, int files_fd, int state_fd, struct fault *fault);

/* Makes the archive the context, if that is still due. -EBUSY, with nothing done, if it is in use. */
int pack_commit(struct pack *pack, struct expiry *expiry, pack_checker *check, void *data,
		struct fault *fault);

/* 1: extract archive_fd into tree_fd. 0: the context is in place. -EWOULDBLOCK: someone else is at it. */
int unpack_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault);

/* -EEXIST if there is such a context. */
int import_check_free(const struct volume *volume, const char *id, struct fault *fault);

/* Checks that, and gives an empty tree_fd. */
int import_begin(struct pack *pack, struct volume *volume, const char *id, struct fault *fault);

/* The tree, as a context that is open but nowhere in sight. */
int import_open_draft(const struct pack *pack, struct context **ret, struct fault *fault);

/* Gives the draft of a fork what is not copied: .context.json and the scratch folder. */
int import_seed_draft(struct context *draft, const char *source_id, const struct context_defaults *defaults,
		      struct fault *fault);

/* Leaves nothing of an import that was not committed. */
void import_abandon(struct pack *pack);

/* Makes the tree, which must have been flushed, the context. */
int unpack_commit(struct pack *pack, struct fault *fault);

/* Finishes or clears away what a crash left in one context's state, unless someone is at work there. */
int pack_sweep(struct volume *volume, const char *id, int state_fd, struct fault *fault);
