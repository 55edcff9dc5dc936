#include "worktree/checkout/attributes.h"

#include <ctype.h>
#include <fcntl.h>
#include <git2/sys/repository.h>
#include <stdio.h>
#include <string.h>
#include <uniconv.h>

#include "base/tree.h"
#include "worktree/common/safe-file.h"

#define RULES_SIZE_MAX ((size_t)16 << 20)

struct attributes {
	char *path;
	int fd;
	git_repository *repository;
};

DEFINE_AUTO(git_filter_list, git_filter_list_free)

static int scratch_remove(const char *path, struct fault *fault)
{
	AUTO(free) char *parent = strndup(path, strrchr(path, '/') - path);
	AUTO(close) int fd = parent ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	return fd < 0 ? fault_set(fault, -errno, "open \"%s\"", path)
		      : tree_remove(fd, basename(path), fault);
}

void attributes_free(struct attributes *attributes)
{
	struct fault ignored; /* The next attributes_new tries again. */

	if (!attributes)
		return;
	git_repository_free(attributes->repository);
	fd_close(&attributes->fd);
	if (attributes->path)
		scratch_remove(attributes->path, &ignored);
	free(attributes->path);
	free(attributes);
}

int attributes_new(struct base *base, const char *scratch, struct attributes **ret, struct fault *fault)
{
	AUTO(attributes_free) struct attributes *attributes = malloc(sizeof(*attributes));
	int r;

	if (attributes)
		*attributes = (struct attributes){ .path = strdup(scratch), .fd = -1 };
	if (!attributes || !attributes->path)
		return fault_set(fault, -ENOMEM, "make \"%s\"", scratch);
	if (scratch_remove(scratch, fault) < 0)
		return fault->code;
	r = git_repository_init(&attributes->repository, scratch, false);
	if (r >= 0)
		r = git_repository_set_odb(attributes->repository, base->odb);
	if (r < 0)
		return git_fault(fault, r, "make \"%s\"", scratch);
	attributes->fd = open(scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (attributes->fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", scratch);
	*ret = TAKE(attributes);
	return 0;
}

/*
 * libgit2 drops a "!name" that undoes no pattern of the same file, though it may undo one of another. It
 * keeps those with a wildcard, so one character is written as a set: "![n]ame".
 */
static int keep_negations(const char *text, size_t size, char **ret, size_t *ret_size)
{
	FILE *stream = open_memstream(ret, ret_size);
	size_t start = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
	bool is_due = false;

	if (!stream)
		return -ENOMEM;
	for (size_t i = start; i < size; i++) {
		if (i == start || text[i - 1] == '\n')
			is_due = text[i] == '!';
		if (text[i] == '[')
			is_due = false;
		if (is_due && text[i - (i > 0)] != '\\' &&
		    (isalnum((unsigned char)text[i]) || text[i] & 0x80)) {
			fprintf(stream, "[%c]", text[i]);
			is_due = false;
		} else {
			fputc(text[i], stream);
		}
	}
	return fclose(stream) == 0 ? 0 : -ENOMEM;
}

int attributes_add(struct attributes *attributes, const char *path, const char *text, size_t size,
		   struct fault *fault)
{
	AUTO(free) char *patterns = NULL;

	if (strcmp(basename(path), ".gitattributes") != 0 && keep_negations(text, size, &patterns, &size) < 0)
		return fault_set(fault, -ENOMEM, "copy \"%.300s\"", path);
	return safe_write(attributes->fd, path, patterns ?: text, size, fault);
}

int attributes_load(struct attributes *attributes, int dir_fd, const char *name, const char *path,
		    struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size;
	int r = safe_read(dir_fd, name, RULES_SIZE_MAX, &text, &size);

	if (safe_is_no_file(r))
		return 0;
	return r < 0 ? fault_set(fault, r, "read \"%.300s\"", path)
		     : attributes_add(attributes, path, text, size, fault);
}

int attributes_ignore(struct attributes *attributes, const char *path, bool is_folder, struct fault *fault)
{
	char marked[PATH_MAX + 1];
	int is_ignored, r;

	snprintf(marked, sizeof(marked), "%s%s", path, is_folder ? "/" : "");
	r = git_ignore_path_is_ignored(&is_ignored, attributes->repository, marked);
	return r < 0 ? git_fault(fault, r, "match \"%.300s\"", path) : is_ignored;
}

void attributes_decode(struct attributes *attributes, const char *path, char **data, size_t *size)
{
	const char *encoding = NULL;
	uint8_t *text;
	size_t length;

	if (git_attr_get(&encoding, attributes->repository, 0, path, "working-tree-encoding") < 0 ||
	    git_attr_value(encoding) != GIT_ATTR_VALUE_STRING)
		return;
	/* Git's own name for UTF-16 with a mark that says LE. */
	if (strcasecmp(encoding, "UTF-16LE-BOM") == 0)
		encoding = "UTF-16";
	text = u8_conv_from_encoding(encoding, iconveh_error, *data, *size, NULL, NULL, &length);
	if (!text)
		return;
	free(*data);
	*data = (char *)text;
	*size = length;
}

int attributes_to_worktree(struct attributes *attributes, const char *path, const git_oid *id, git_buf *ret,
			   struct fault *fault)
{
	AUTO(git_filter_list_free) git_filter_list *filters = NULL;
	AUTO(git_blob_free) git_blob *blob = NULL;
	int r = git_blob_lookup(&blob, attributes->repository, id);

	if (r >= 0)
		r = git_filter_list_load(&filters, attributes->repository, blob, path, GIT_FILTER_TO_WORKTREE,
					 0);
	if (r >= 0 && filters)
		r = git_filter_list_apply_to_blob(ret, filters, blob);
	return r < 0 ? git_fault(fault, r, "convert \"%.300s\"", path) : filters != NULL;
}

int attributes_hash(struct attributes *attributes, const char *path, const char *data, size_t size,
		    git_oid *ret, struct fault *fault)
{
	AUTO(git_filter_list_free) git_filter_list *filters = NULL;
	git_buf converted = GIT_BUF_INIT;
	int r = git_filter_list_load(&filters, attributes->repository, NULL, path, GIT_FILTER_TO_ODB,
				     GIT_FILTER_ALLOW_UNSAFE);

	if (r >= 0 && filters && (r = git_filter_list_apply_to_buffer(&converted, filters, data, size)) >= 0)
		r = git_odb_hash(ret, converted.ptr, converted.size, GIT_OBJECT_BLOB);
	git_buf_dispose(&converted);
	return r < 0 ? git_fault(fault, r, "convert \"%.300s\"", path) : filters != NULL;
}
