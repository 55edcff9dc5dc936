#include "worktree/checkout/private-refs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/view/common/git-names.h"

#define WORKTREES_MAX 10000
#define ATTEMPTS 4
#define PAUSE_MS 40

static int open_folder(const struct worktree *worktree, const char *path)
{
	AUTO(close) int fd = open_beneath(worktree->private_fd, path, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 ? fd : 0;
}

bool private_has_log(const struct worktree *worktree, const char *name)
{
	char path[PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), "logs/%s", name);
	AUTO(close) int fd = open_beneath(worktree->private_fd, path, O_PATH | O_NOFOLLOW, 0);

	return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

/* A branch that does not exist is unborn, unless it has a reflog: git would have deleted that with it. */
static int read_head(const struct worktree *worktree, struct refs *refs, struct private_state *state,
		     struct fault *fault)
{
	char value[REF_VALUE_SIZE];

	if (refs_resolve(refs, ADMIN_PATH(worktree, "HEAD"), state->branch, value, fault) < 0)
		return fault->code;
	/* The listed value, so that HEAD and its branch agree while a job commits. */
	if (text_after(state->branch, "refs/heads/"))
		snprintf(value, sizeof(value), "%s", ref_map_get(state->refs, state->branch));
	if (ref_is_direct(value))
		memcpy(state->commit, value, sizeof(state->commit));
	else if (*value || !*state->branch || private_has_log(worktree, state->branch))
		return fault_say(fault, -EBADMSG, "\"%s\" is %s", *state->branch ? state->branch : "HEAD",
				 *value ? "not a valid ref" : "missing");
	return 0;
}

static int read_once(const struct worktree *worktree, struct private_state *state, struct fault *fault)
{
	static const char *const needed[] = { "objects", "refs" };
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };

	auto_private_state_clear(state);
	*state = (struct private_state){ .refs = json_object() };
	if (!state->refs)
		return fault_set(fault, -ENOMEM, "list refs");
	for (size_t i = 0; i < COUNT_OF(needed); i++) {
		int result = open_folder(worktree, needed[i]);

		if (result == -ENOENT || result == -ENOTDIR || result == -ELOOP)
			return fault_say(fault, -EBADMSG, "\"%s\" is missing, or not a folder", needed[i]);
		if (result < 0)
			return fault_set(fault, result, "open \"%s\"", needed[i]);
	}
	if (refs_list(&refs, "refs/heads/", state->refs, fault) < 0 ||
	    refs_list(&refs, "refs/tags/", state->refs, fault) < 0 ||
	    read_head(worktree, &refs, state, fault) < 0)
		return fault->code;
	state->is_whole = refs.packed && open_folder(worktree, "refs/heads") == 0 &&
			  open_folder(worktree, "refs/tags") == 0 &&
			  (*state->commit || open_folder(worktree, "logs") == 0);
	return 0;
}

int private_read(const struct worktree *worktree, struct private_state *state, struct fault *fault)
{
	if (!worktree->is_in_repair && worktree_has_open_repair(worktree))
		return fault_say(fault, -ENOTRECOVERABLE,
				 "a repair of the context's git state was cut short");
	int result = read_once(worktree, state, fault);

	/* While git renames the branch that it is on, HEAD names nothing. */
	for (int attempt = 1; result == -EBADMSG && attempt < ATTEMPTS; attempt++) {
		usleep(PAUSE_MS * 1000);
		result = read_once(worktree, state, fault);
	}
	if (result != -EBADMSG)
		return result;
	fault->code = -ENOTRECOVERABLE;
	return fault_wrap(fault, "the context's git state is damaged");
}

static bool has(const struct worktree *worktree, const char *folder, const char *name, const char *suffix)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s%s", folder, name, suffix);
	return safe_type(worktree->private_fd, path) != 0;
}

bool private_is_split(const struct worktree *worktree, const char *folder)
{
	return has(worktree, folder, GIT_SPLIT_MARK, "");
}

bool private_admin_has(const struct worktree *worktree, const char *name)
{

	const char *folder = ADMIN_PATH(worktree, ".");

	return has(worktree, folder, name, "") || has(worktree, folder, name, GIT_NAME_SUFFIX);
}

int private_other_heads(const struct worktree *worktree, json_t *map, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(worktree->private_fd, "worktrees");
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	int count = 0;

	if (!dir)
		return fault_set(fault, errno_result(-1), "open \"worktrees\"");
	for (struct dirent *entry; dir_next(dir, &entry) > 0;) {
		char path[PATH_MAX], value[REF_VALUE_SIZE];

		if (++count > WORKTREES_MAX)
			return fault_say(fault, -E2BIG, "there are more than %d worktrees", WORKTREES_MAX);
		if (entry->d_name[0] == '.' || text_equal(entry->d_name, worktree->admin))
			continue;
		snprintf(path, sizeof(path), "worktrees/%s/HEAD", entry->d_name);
		if (refs_get(&refs, path, value, fault) < 0 ||
		    (text_after(value, "ref: ") && ref_map_set(map, value + 5, value, fault) < 0))
			return fault->code;
	}
	return 0;
}
