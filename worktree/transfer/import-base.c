/*
 * A base that an import makes. It is bare, so that no file of the archive's choosing is checked out for
 * trusted users, and of the old one's settings it gets only the source. It is placed while it is empty, with
 * a mark that names the context, and then filled like any other.
 */
#include <fcntl.h>
#include <stdio.h>

#include "worktree/common/scrub.h"
#include "worktree/repo/source.h"
#include "worktree/transfer/import.h"

#define EMPTY_BASE_BYTES 65536

/* A URL or an absolute path that neither git nor ssh takes for an option or a command. */
static bool is_plain_source(const char *source)
{
	for (const char *at = source; *at; at++)
		if ((unsigned char)*at < ' ')
			return false;
	return strlen(source) <= SOURCE_MAX && source[0] != '-' &&
	       !text_after(source + strcspn(source, ":/["), "::") &&
	       (source[0] == '/' || source[strcspn(source, ":/")] == ':');
}

static int build(const struct import *import, const char *path, struct fault *fault)
{
	AUTO(free)
	char *source = import->source && is_plain_source(import->source) ? scrub_url(import->source) : NULL;
	AUTO(git_repository_free) git_repository *repository = NULL;
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(json_decref) json_t *shallow = json_object();
	AUTO(close) int fd = -1;
	int r = git_repository_init(&repository, path, true);

	if (r >= 0 && source)
		r = git_remote_create(&remote, repository, DEFAULT_REMOTE, source);
	if (r < 0)
		return git_fault(fault, r, "create it");
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", path);
	if (shallow_read(import->fd, shallow, fault) < 0 ||
	    transfer_spend(import->budget,
			   EMPTY_BASE_BYTES + (int64_t)json_object_size(shallow) * (GIT_OID_HEXSZ + 1),
			   fault) < 0 ||
	    shallow_write(fd, shallow, fault) < 0 ||
	    safe_printf(fd, IMPORT_MARK, fault, "%s", import->worktree->context->id) < 0)
		return fault->code;
	if (syncfs(fd) < 0)
		return fault_set(fault, -errno, "flush it to disk");
	transfer_warn(import->warnings, import->worktree,
		      "the volume had no repository of that name, so a bare one was made, with %s%.300s",
		      source ? "the source " : "no source", source ?: "");
	return 0;
}

static int make(const struct import *import, const char *git_dir, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	const struct volume *volume = import->worktree->context->volume;
	const char *name = import->worktree->name;
	AUTO(close) int folder_fd = -1;
	char path[2 * PATH_MAX];

	if (repo_edit_begin(volume, name, &edit, fault) < 0)
		return fault->code;
	/* Someone may have added it while we waited. */
	folder_fd = base_open_folder(volume, name, fault);
	if (folder_fd != -ENOENT)
		return folder_fd < 0 ? folder_fd : 0;
	snprintf(path, sizeof(path), "%s/.workfs/" BASE_STATE_DIR "/%s%s", volume->path, edit.draft_name,
		 text_equal(basename(git_dir), ".git") ? "/.git" : "");
	if (build(import, path, fault) < 0)
		return fault->code;
	return repo_edit_move(&edit, volume, name, true, fault);
}

int import_open_base(struct import *import, const char *git_dir, struct fault *fault)
{
	struct worktree *worktree = import->worktree;
	struct volume *volume = worktree->context->volume;

	if (base_open(volume, worktree->name, &worktree->base, fault) != -ENOENT)
		return worktree->base ? 0 : fault->code;
	if (import->fd < 0) {
		fault_say(fault, -ENOENT, "the archive lacks its history, and there is no repository \"%s\"",
			  worktree->name);
		return fault_remedy(fault, "first add it with: workfs repo add");
	}
	if (make(import, git_dir, fault) < 0)
		return fault_wrap(fault, "make repository \"%s\"", worktree->name);
	return base_open(volume, worktree->name, &worktree->base, fault);
}

/* Another context's branch must not be forged, nor a mirror, which a context alone has. */
static bool is_for_base(const char *name)
{
	return ref_name_is_valid(name) && !repo_is_context_branch(name) &&
	       !text_after(name, "refs/remotes/base/") &&
	       (ref_is_branch_or_tag(name) || text_after(name, "refs/remotes/"));
}

static int write_head(const struct import *import, struct exchange *exchange, struct fault *fault)
{
	const char *branch = text_after(import->head, "ref: ");
	const char *commit = branch ? ref_map_get(import->refs, branch) : import->head;
	char old[REF_VALUE_SIZE];

	if (!import_ref_is_sound(exchange, "HEAD", commit))
		return 0;
	if (!branch || !text_after(branch, "refs/heads/") || !is_for_base(branch))
		return safe_printf(exchange->base.refs.fd, "HEAD", fault, "%s\n", commit);
	if (refs_get(&exchange->base.refs, branch, old, fault) < 0 ||
	    (!*old && ref_store_swap(&exchange->base, branch, "", commit, fault) < 0))
		return fault->code;
	return safe_printf(exchange->base.refs.fd, "HEAD", fault, "%s\n", import->head);
}

int import_fill_base(const struct import *import, struct exchange *exchange, struct fault *fault)
{
	AUTO(json_decref) json_t *refs = json_object();
	const char *name;
	json_t *entry;

	json_object_foreach (import->given, name, entry) {
		const char *value = json_string_value(entry);

		if (is_for_base(name) && import_ref_is_sound(exchange, name, value) &&
		    (transfer_spend(import->budget, (int64_t)strlen(name) + GIT_OID_HEXSZ + 2, fault) < 0 ||
		     ref_map_set(refs, name, value, fault) < 0))
			return fault->code;
	}
	if (ref_store_create_packed(&exchange->base, refs, fault) < 0)
		return fault->code;
	return write_head(import, exchange, fault);
}
