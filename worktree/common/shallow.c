#include "worktree/common/shallow.h"

#include "base/buffer.h"
#include "worktree/common/refs.h"

#define SHALLOW_SIZE_MAX ((size_t)64 << 20)

int shallow_read(int git_fd, json_t *set, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = safe_read(git_fd, "shallow", SHALLOW_SIZE_MAX, &text, &size);

	if (r < 0 && r != -ENOENT && r != -EINVAL && r != -ELOOP)
		return fault_set(fault, r, "read \"shallow\"");
	for (size_t at = 0; at + GIT_OID_HEXSZ < size; at += GIT_OID_HEXSZ + 1) {
		char value[REF_VALUE_SIZE];

		ref_parse(text + at, GIT_OID_HEXSZ + 1, value);
		if (ref_is_direct(value) && ref_map_set(set, value, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int format(json_t *set, struct buffer *text, struct fault *fault)
{
	const char *hex;
	json_t *unused;

	json_object_foreach (set, hex, unused)
		if (buffer_append(text, hex, GIT_OID_HEXSZ) < 0 || buffer_append(text, "\n", 1) < 0)
			return fault_set(fault, -ENOMEM, "write \"shallow\"");
	return 0;
}

int shallow_write(int git_fd, json_t *set, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	if (json_object_size(set) == 0)
		return 0;
	return format(set, &text, fault)
		       ?: safe_write(git_fd, "shallow", buffer_front(&text), buffer_size(&text), fault);
}

int shallow_add(const struct worktree *worktree, enum side side, json_t *set, struct fault *fault)
{
	AUTO(lockfile_drop) struct lockfile lock = { 0 };
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(json_decref) json_t *listed = json_object();

	if (json_object_size(set) == 0)
		return 0;
	if (lockfile_take(&lock, worktree, side, "shallow", fault) < 0 ||
	    shallow_read(side_fd(worktree, side), listed, fault) < 0)
		return fault->code;
	size_t count = json_object_size(listed);

	if (json_object_update_missing(listed, set) < 0)
		return fault_set(fault, -ENOMEM, "write \"shallow\"");
	if (json_object_size(listed) == count)
		return 0;
	return format(listed, &text, fault)
		       ?: lockfile_commit(&lock, buffer_front(&text), buffer_size(&text), NULL, fault);
}
