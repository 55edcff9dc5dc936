/*
 * Where git's things are on the volume, and what they are called. Needs no libgit2.
 *
 *     .repos/NAME/                    a base: a clone, for trusted use. GITDIR is its .git, or itself if
 * bare. GITDIR/worktrees/ADMIN/         the trusted HEAD and index of one context's worktree ID/repos/NAME/
 * that worktree STATE/worktrees.json            the context's manifest (manifest.h); STATE is
 * .workfs/contexts/ID STATE/git/NAME/                 its private copy of the common directory, which a view
 * serves at GITDIR STATE/worktrees/NAME/           our own records of it, which no view serves
 */
#pragma once

#include "base/fault.h"

#define REPOS_DIR ".repos"
#define REPO_NAME_MAX 128
#define WORKTREES_DIR "repos"   /* in a context */
#define PRIVATE_DIR "git"       /* in its state */
#define RECORDS_DIR "worktrees" /* likewise */

/* In the records: the last publish's account, if it met a limit (sched/context/refusal.h). Each removes it.
 */
#define REFUSAL_FILE "refusal.json"

#define ADMIN_PREFIX "workfs-"                  /* then the context's id */
#define STAGING_FORMAT PRIVATE_DIR "/.files-%s" /* in its state, for a base's name: see ops/settle.h */

/* In a base's GITDIR: ID.git, with the commits of submodules that a context has published (submodule.h). */
#define MODULES_DIR "workfs-modules"

/* What a base lends besides its own objects (publish/lend.h). */
#define POOL_DIR "workfs-pool" /* in its GITDIR: the objects of submodules */
#define LENT_DIR "lent"        /* in a trusted admin folder: LFS objects by their hashes, and the next two */
#define CLONES_CONFIG "clones" /* which settings go to a clone of which submodule */
#define TOP_CLONE_CONFIG "clone-0" /* the settings for a clone of the worktree */
#define LENT_RECORD "lent" /* in the records, once they have been lent: the format, 1, and what there is */
#define BORROWED_DIR ".borrowed" /* in a view's REPOS_DIR: NAME/ has "objects" and those two folders */
#define JOBS_GIT_CONFIG REPOS_DIR "/" BORROWED_DIR "/.gitconfig" /* in a view: GIT_CONFIG_SYSTEM */
#define BORROWED_LINK "borrowed"                                 /* in the private copy: leads there */

/* What such a clone calls a submodule's repository: this, NAME/, and its path in the admin folder. */
#define MODULE_URL "workfs://"
#define IF_CLONE_OF "[includeIf \"hasconfig:remote.*.url:"

/* A filter that does without git-lfs if it must, and then says so. Git starts it for each file. */
#define LFS_FILTER_SECTION "[filter \"lfs\"]\n"
#define LFS_FILTER_IF_THERE(verb, condition)                                                                 \
	"\t" verb " = \"command -v git-lfs >/dev/null && exec git-lfs " verb " -- %f; " condition            \
	"echo git-lfs is not installed, so this LFS file is not converted: %f >&2; cat\"\n"
#define LFS_FILTER_TOLERANT                                                                                  \
	LFS_FILTER_SECTION LFS_FILTER_IF_THERE("smudge", "")                                                 \
		LFS_FILTER_IF_THERE("clean", "grep -qs '^oid sha256:' -- %f || ") "\trequired = true\n"

/* In a base's GITDIR: what its source has not committed. It is no object, since every context could read
 * that. */
#define LEFT_OUT_FILE "workfs-left-out.patch"

/* Inside a worktree, what a job calls .git is stored under this name, so that trusted git passes it by. */
#define NESTED_GIT_NAME ".git-workfs"

/* Formats, each for a context's id. */
#define BRANCH_FORMAT "refs/heads/workfs/%s"
#define NAMESPACE_FORMAT "refs/workfs/contexts/%s" /* beneath it: heads/, tags/, and the pins */

#define PINS_FORMAT NAMESPACE_FORMAT "/pins" /* publish/pins.h */

/*
 * A copy of that ref, from when the context is first packed. Version 0.1.0 takes a packed context for gone,
 * and ignores pins, but does not remove a base in which another ref has commits of its own.
 */
#define HELD_DIR "refs/workfs/held"

/* In the private copy: see checkout/shield.h. */
#define SHIELDED_FILE "workfs-shielded"

/* In the private copy: a folder for each repair, with whatever it replaced. */
#define WRECKAGE_DIR "wreckage"

/* The files that tie a worktree to its admin folder, on the volume and in a view. */
#define GIT_FILE_FORMAT "gitdir: ../../../%s/worktrees/%s\n"           /* GITDIR, ADMIN */
#define BACK_LINK_FORMAT "%s/%s/" WORKTREES_DIR "/%s/.git\n"           /* the root's path, ID, NAME */
#define LOCKED_FORMAT "remove it with: workfs worktree remove %s %s\n" /* ID, NAME */
#define COMMON_DIR_TEXT "../..\n"

/* A publish's reason for the one kind of ref that it skips though nothing is wrong. */
#define SKIPPED_SYMBOLIC "it is a symbolic ref"

/* The limits of a diff: on each version of a file, and on the patch. */
#define PATCH_FILE_MAX ((size_t)8 << 20)
#define PATCH_BYTES_MAX ((size_t)16 << 20)

/*
 * Lines for an alternates file, by which Git LFS finds a folder that a base lends. It takes a relative
 * alternate from its working folder, and knows no comments. So each line is a comment to git, and to LFS a
 * path from one depth below the view's root. root may be NULL; its line holds anywhere. The result is
 * malloc'd, or NULL.
 */
char *alternates_for_lfs(const char *root, const char *name, const char *folder);

/* Names follow the rules for a context's id. Touches no file. */
int repo_check_name(const char *name, struct fault *fault);
