#include "worktree/repo/import-mark.h"

#include "worktree/common/refs.h"

bool import_owns_base(const struct base *base, const char *context_id)
{
	AUTO(free) char *owner = NULL;
	size_t size;

	return safe_read(base->git_fd, IMPORT_MARK, CONTEXT_ID_MAX, &owner, &size) >= 0 &&
	       text_equal(owner, context_id);
}

int import_release_base(const struct base *base, struct fault *fault)
{
	int r = errno_result(unlinkat(base->git_fd, IMPORT_MARK, 0));

	if (r >= 0)
		r = dir_sync(base->git_fd);
	return r < 0 && r != -ENOENT ? fault_set(fault, r, "remove \"%s/" IMPORT_MARK "\"", base->git_dir)
				     : 0;
}

int import_claim_base(const struct base *base, const char *context_id, struct fault *fault)
{
	return import_owns_base(base, context_id) ? 0 : import_release_base(base, fault);
}

int import_undo(struct volume *volume, const char *context_id, struct fault *fault)
{
	AUTO(json_decref) json_t *names = NULL;

	if (bases_names(volume, &names, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));
		struct git_call call = { .volume = volume, .name = name, .force = true };
		AUTO(json_decref) json_t *removed = NULL;
		AUTO(base_close) struct base *base = NULL;

		if (base_open(volume, name, &base, fault) < 0 || !import_owns_base(base, context_id))
			continue;
		base_close(TAKE(base));
		/* Even by force, it is refused while any context has a worktree of it. */
		if (repo_remove(&call, &removed, fault) < 0 && fault->code != -EBUSY)
			return fault->code;
	}
	return 0;
}
