/* What the code inside the git helper shares. Each call has a process of its own. */
#pragma once

#include <git2.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* From libgit2 1.8 on, the functions that set an error have a header of their own. */
#if __has_include(<git2/sys/errors.h>)
#include <git2/sys/errors.h>
#endif

#include "fs/context/context.h"

#define HEX_DIGITS "0123456789abcdef"
#define EMPTY_TREE "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

/* One request of helper.h, with its common members checked and opened. Those that it lacks are NULL. */
struct git_call {
	const json_t *request;
	struct volume *volume;
	const char *context_id;
	struct context *context; /* except for worktree.prune */
	const char *name;
	bool force;
	const char *draft_path; /* for worktree.fork: the new context's state, from the volume's root */
	int draft_fd;
};

typedef int git_operation(const struct git_call *call, json_t **ret, struct fault *fault);
git_operation repo_add, repo_fetch, repo_set, repo_list, repo_remove;
git_operation worktree_stage, worktree_seal, worktree_place, worktree_synced, worktree_shield, worktree_list,
	worktree_sync, worktree_publish, worktree_take_in, worktree_remove, worktree_settle, worktree_keep,
	worktree_hold, worktree_prune, worktree_export, worktree_fork, worktree_import;
git_operation history_diff, worktree_diff, worktree_list_dirty;

/* Tells the caller, at most ten times a second. total is -1 where it is not known. */
void git_progress(const char *step, int64_t done, int64_t total);

/* Like fault_set, for a libgit2 result: appends libgit2's message, less any credentials. */
PRINTF_LIKE(3) int git_fault(struct fault *fault, int git_result, const char *format, ...);

/* Once, before any other use of libgit2: no config but a repository's own, no owner check, durable writes. */
int git_setup(struct fault *fault);

/* Where git_progress writes. Until this is called, it does nothing. */
void git_progress_to(int fd);

/* The call's limit on memory, at which its caller ends it. Code that can tell beforehand refuses instead. */
void git_limit_memory(int64_t bytes);
int64_t git_memory_bytes(void);
#define GIT_MEMORY_REMEDY "raise limits.memory_bytes in workfs.json"

/* Whether its config says that it is a partial clone. */
bool repository_is_partial(git_repository *repository);

/* Returns libgit2's result. */
int commit_read_tree(git_repository *repository, git_oid id, git_tree **ret);

DEFINE_AUTO(git_blob, git_blob_free)
DEFINE_AUTO(git_commit, git_commit_free)
DEFINE_AUTO(git_config, git_config_free)
DEFINE_AUTO(git_index, git_index_free)
DEFINE_AUTO(git_object, git_object_free)
DEFINE_AUTO(git_odb, git_odb_free)
DEFINE_AUTO(git_odb_object, git_odb_object_free)
DEFINE_AUTO(git_packbuilder, git_packbuilder_free)
DEFINE_AUTO(git_reference, git_reference_free)
DEFINE_AUTO(git_repository, git_repository_free)
DEFINE_AUTO(git_tree, git_tree_free)
