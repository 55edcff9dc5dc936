/*
 * What a context's archive needs besides its two folders, so that its worktrees can do without their bases.
 * worktree.export writes it to STATE/transfer/NAME, in git's own formats:
 *
 *     objects/pack/     everything that the context borrows
 *     packed-refs       the base's copy of the context's branch, its namespace, and the branch of its HEAD
 *     HEAD, shallow     the base's
 *     lfs/objects/      the LFS objects that all this needs, and that the private copy lacks
 *     workfs-modules/   the context's store (submodule.h), with the commits of submodules that all this
 * needs, and with what the context's submodules borrow modules/          the repositories of trusted git's
 * submodules in the worktree base.json         {"format": 1, "source": URL or null}. It is written last.
 *
 * A fork has the same bases, so worktree.fork writes all this into its draft, but no objects.
 */
#pragma once

#include "worktree/common/ref-store.h"
#include "worktree/common/shallow.h"
#include "worktree/publish/borrowed.h"

#define TRANSFER_DIR "transfer" /* in a context's state */
#define TRANSFER_FILE "base.json"
#define TRANSFER_FORMAT 1

/* Adds a sentence about a worktree to an array of warnings. */
PRINTF_LIKE(3) void transfer_warn(json_t *warnings, const struct worktree *worktree, const char *format, ...);

/* Takes size from a budget of bytes. -EDQUOT: there is not as much left. */
int transfer_spend(int64_t *budget, int64_t size, struct fault *fault);

/* Writes the pack and its index durably into a folder of our own, and takes their size from the budget. */
int transfer_write_pack(git_packbuilder *builder, int dir_fd, int64_t *budget, struct fault *fault);

/* Adds a blob of the base to a map of needs (needs.h), if it points to what the private copy lacks. */
int transfer_note_pointer(const struct worktree *worktree, const git_oid *id, json_t *map);

/*
 * Copies from the base to the folder fd, which is at path in the volume, what it has of a map of needs, and
 * all of the context's store.
 */
int transfer_export_needs(struct worktree *worktree, json_t *map, int fd, char *path, json_t *warnings,
			  struct fault *fault);

/* The same for a fork, whose base has the objects. */
int transfer_fork_needs(const struct worktree *worktree, int fd, struct fault *fault);

/*
 * Adds to a map of needs the commits that the context's submodules borrow from the pool. With the odb of the
 * archive's store, it instead gives each submodule its own copy of whatever else it borrows, such as tags.
 */
int transfer_borrowed_modules(const struct worktree *worktree, json_t *map, git_odb *exported,
			      struct fault *fault);

/* Verifies what those wrote, gives the base what it lacks of it, and takes the size from the budget. */
int transfer_import_needs(const struct worktree *worktree, int fd, const char *old_id, int64_t *budget,
			  struct fault *fault);

/* Gives a value whose ref is needed for another a name of its own, NAME-COMMIT, and says so. */
int transfer_set_aside(struct ref_store *store, const char *name, const char *value, json_t *warnings,
		       struct fault *fault);

/* Makes the private copy, and the links to it from submodules and a job's own worktrees, fit the context. */
int rename_private(const struct worktree *worktree, const char *old_id, json_t *warnings,
		   struct fault *fault);

/* Copies the "modules" of one folder, if it has any, to another, and takes the size from the budget. */
int transfer_copy_modules(int from_fd, int to_fd, int64_t *budget, struct fault *fault);

/* Points the checkouts of such a copy, in the folder fd, at where it will be in the admin folder. */
int rename_trusted_modules(const struct worktree *worktree, int fd, const char *old_id, struct fault *fault);
