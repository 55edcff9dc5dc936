#include "worktree/rules.h"

#include <ctype.h>
#include <fcntl.h>
#include <git2/sys/repository.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "base/tree.h"
#include "worktree/plant.h"

struct rules {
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

void rules_free(struct rules *rules)
{
	struct fault ignored; /* The next rules_new tries again. */

	if (!rules)
		return;
	git_repository_free(rules->repository);
	fd_close(&rules->fd);
	if (rules->path)
		scratch_remove(rules->path, &ignored);
	free(rules->path);
	free(rules);
}

int rules_new(struct base *base, const char *scratch, struct rules **ret, struct fault *fault)
{
	AUTO(rules_free) struct rules *rules = malloc(sizeof(*rules));
	AUTO(git_odb_free) git_odb *odb = NULL;
	int r;

	if (rules)
		*rules = (struct rules){ .path = strdup(scratch), .fd = -1 };
	if (!rules || !rules->path)
		return fault_set(fault, -ENOMEM, "make \"%s\"", scratch);
	if (scratch_remove(scratch, fault) < 0)
		return fault->code;
	r = git_repository_init(&rules->repository, scratch, false);
	if (r >= 0)
		r = git_repository_odb(&odb, base->repository);
	if (r >= 0)
		r = git_repository_set_odb(rules->repository, odb);
	if (r < 0)
		return git_fault(fault, r, "make \"%s\"", scratch);
	rules->fd = open(scratch, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (rules->fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", scratch);
	*ret = TAKE(rules);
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

int rules_add(struct rules *rules, const char *path, const char *text, size_t size, struct fault *fault)
{
	AUTO(free) char *patterns = NULL;

	if (strcmp(basename(path), ".gitattributes") != 0 && keep_negations(text, size, &patterns, &size) < 0)
		return fault_set(fault, -ENOMEM, "copy \"%.300s\"", path);
	return plant_file(rules->fd, path, patterns ?: text, size, fault);
}

int rules_ignore(struct rules *rules, const char *path, bool is_folder, struct fault *fault)
{
	char marked[PATH_MAX + 1];
	int is_ignored, r;

	snprintf(marked, sizeof(marked), "%s%s", path, is_folder ? "/" : "");
	r = git_ignore_path_is_ignored(&is_ignored, rules->repository, marked);
	return r < 0 ? git_fault(fault, r, "match \"%.300s\"", path) : is_ignored;
}

int rules_to_worktree(struct rules *rules, const char *path, const git_oid *id, git_buf *ret,
		      struct fault *fault)
{
	AUTO(git_filter_list_free) git_filter_list *filters = NULL;
	AUTO(git_blob_free) git_blob *blob = NULL;
	int r = git_blob_lookup(&blob, rules->repository, id);

	if (r >= 0)
		r = git_filter_list_load(&filters, rules->repository, blob, path, GIT_FILTER_TO_WORKTREE, 0);
	if (r >= 0 && filters)
		r = git_filter_list_apply_to_blob(ret, filters, blob);
	return r < 0 ? git_fault(fault, r, "convert \"%.300s\"", path) : filters != NULL;
}

int rules_to_blob(struct rules *rules, const char *path, const char *data, size_t size, git_buf *ret,
		  struct fault *fault)
{
	AUTO(git_filter_list_free) git_filter_list *filters = NULL;
	int r = git_filter_list_load(&filters, rules->repository, NULL, path, GIT_FILTER_TO_ODB,
				     GIT_FILTER_ALLOW_UNSAFE);

	if (r >= 0 && filters)
		r = git_filter_list_apply_to_buffer(ret, filters, data, size);
	return r < 0 ? git_fault(fault, r, "convert \"%.300s\"", path) : filters != NULL;
}
