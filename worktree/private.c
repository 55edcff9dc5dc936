#include "worktree/private.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "base/path.h"

#define SYMBOLIC_DEPTH_MAX 5
#define WORKTREES_MAX 10000
#define ATTEMPTS 4
#define PAUSE_MS 40

static int open_folder(const struct worktree *worktree, const char *path)
{
	AUTO(close) int fd = open_beneath(worktree->private_fd, path, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 ? fd : 0;
}

static int read_head(const struct worktree *worktree, struct refs *refs, struct private_state *state,
		     struct fault *fault)
{
	char path[PATH_MAX], value[REF_VALUE_SIZE];

	snprintf(path, sizeof(path), "worktrees/%s/HEAD", worktree->admin);
	if (refs_get(refs, path, value, fault) < 0)
		return fault->code;
	for (int depth = 0; depth < SYMBOLIC_DEPTH_MAX && text_after(value, "ref: "); depth++) {
		snprintf(state->branch, sizeof(state->branch), "%s", value + 5);
		/* The listed value, if there is one, so that HEAD and its branch agree while a job commits.
		 */
		snprintf(value, sizeof(value), "%s", ref_map_get(state->refs, state->branch));
		if (!*value && !text_after(state->branch, "refs/heads/") &&
		    refs_get(refs, state->branch, value, fault) < 0)
			return fault->code;
	}
	if (ref_is_direct(value))
		memcpy(state->commit, value, sizeof(state->commit));
	else if (*value || !*state->branch || text_equal(state->branch, worktree->branch))
		return fault_say(fault, -EBADMSG, "\"%s\" is %s", *state->branch ? state->branch : "HEAD",
				 *value ? "not a valid ref" : "missing");
	return 0;
}

static int read_once(const struct worktree *worktree, struct private_state *state, struct fault *fault)
{
	static const char *const needed[] = { "objects", "refs/heads" };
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
	state->is_whole = refs.packed && *state->commit && open_folder(worktree, "refs/tags") == 0;
	return 0;
}

int private_read(const struct worktree *worktree, struct private_state *state, struct fault *fault)
{
	int result = read_once(worktree, state, fault);

	/* While git renames the branch that it is on, HEAD names nothing. */
	for (int attempt = 1; result == -EBADMSG && attempt < ATTEMPTS; attempt++) {
		usleep(PAUSE_MS * 1000);
		result = read_once(worktree, state, fault);
	}
	if (result != -EBADMSG)
		return result;
	fault->code = -ENOTRECOVERABLE;
	return fault_wrap(fault, "the context's git state is wrecked");
}

bool private_admin_has(const struct worktree *worktree, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "worktrees/%s/%s", worktree->admin, name);
	AUTO(close) int fd = open_beneath(worktree->private_fd, path, O_PATH | O_NOFOLLOW, 0);

	return fd >= 0;
}

int private_other_heads(const struct worktree *worktree, json_t *map, struct fault *fault)
{
	AUTO(closedir) DIR *dir = untrusted_list(worktree->private_fd, "worktrees");
	AUTO(refs_clear) struct refs refs = { .fd = worktree->private_fd };
	int count = 0;

	if (!dir)
		return fault_set(fault, errno_result(-1), "open \"worktrees\"");
	for (struct dirent *entry; (entry = readdir(dir));) {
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
