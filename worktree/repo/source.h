/* Where a repository is fetched from, a URL or a folder, and what git needs in order to reach it. */
#pragma once

#include "worktree/repo/run.h"

/* Serves a folder's stand-in, whoever the storage says owns that, and whatever path git appends. */
#define STAND_IN_SERVER "git -c 'safe.directory=*' upload-pack \"$WORKFS_STAND_IN\" #"

#define SOURCE_MAX 4096

/* Start with a zeroed one. */
struct source {
	struct runner *runner;
	const char *git_dir, *remote; /* of the repository that fetches; borrowed */
	char *url;                    /* after the user's rewriting, and with any password */
	char *address;                /* what git is given in its place */
	char *configured;             /* the remote's URL in that repository, or NULL */
	struct variables variables;

	/* Only for a folder, whose address is a stand-in (folder.h). */
	char *folder;
	char *work_tree; /* or NULL */
	git_repository *repository;
	bool is_job_writable;
};

/* git_dir and configured are NULL for a clone. Contacts nobody. */
int source_open(struct source *source, const char *url, const char *configured, struct fault *fault);
void auto_source_close(struct source *source);

/* For a git command that reaches the source. */
struct command source_command(const struct source *source);

/* Runs git fetch for the refspecs or ids in lines. No other ref is written. Either option may be NULL. */
int source_fetch(const struct source *source, const struct buffer *lines, const char *option,
		 const char *other_option, struct fault *fault);

/* Runs git lfs fetch for a tree. The source must not be a folder. */
int source_fetch_lfs(const struct source *source, const char *tree, struct fault *fault);

/* The path that a URL stands for, or NULL. As for git, a colon before the first slash makes it a URL. */
const char *source_path(const char *url);

/* Refuses what is no URL or absolute path, or could be taken for an option or a command. */
int source_check(const char *url, struct fault *fault);

/*
 * The first credential of workfs.json whose endpoints cover each of requests, such as "GET /info/refs",
 * beneath url: {"secret", and "basic_user" or "header"}, or NULL in *ret. The program hands this down.
 */
typedef int credential_finder(const json_t *credentials, const char *url, const char *const *requests,
			      json_t **ret, struct fault *fault);
void source_use_finder(credential_finder *finder);
