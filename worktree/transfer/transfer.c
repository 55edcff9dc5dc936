#include "worktree/transfer/transfer.h"

#include <stdarg.h>
#include <stdio.h>

#define INDEX_BYTES_PER_OBJECT 32

DEFINE_AUTO(git_indexer, git_indexer_free)

void transfer_warn(json_t *warnings, const struct worktree *worktree, const char *format, ...)
{
	char text[2 * FAULT_MESSAGE_SIZE];
	int length = snprintf(text, sizeof(text), "worktree \"%s\": ", worktree->name);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + length, sizeof(text) - length, format, arguments);
	va_end(arguments);
	json_array_append_new(warnings, jsonx_string(text));
}

int transfer_spend(int64_t *budget, int64_t size, struct fault *fault)
{
	if (size > *budget) {
		fault_say(fault, -EDQUOT,
			  "what its repository lacks is more than the context's quota leaves");
		return fault_remedy(fault,
				    "raise the quota, or first add the repository with: workfs repo add");
	}
	*budget -= size;
	return 0;
}

struct writer {
	git_indexer *indexer;
	git_indexer_progress progress;
	int64_t budget;
	struct fault *fault;
	bool is_over;
};

static int write_part(void *part, size_t size, void *data)
{
	struct writer *writer = data;

	writer->is_over = transfer_spend(&writer->budget, (int64_t)size, writer->fault) < 0;
	if (writer->is_over)
		return GIT_EUSER;
	git_progress("Packing objects", writer->progress.received_objects, writer->progress.total_objects);
	return git_indexer_append(writer->indexer, part, size, &writer->progress);
}

int transfer_write_pack(git_packbuilder *builder, int dir_fd, int64_t *budget, struct fault *fault)
{
	AUTO(git_indexer_free) git_indexer *indexer = NULL;
	struct writer writer = { .budget = *budget, .fault = fault };
	int64_t count = (int64_t)git_packbuilder_object_count(builder);
	char path[32];
	int r;

	if (count == 0)
		return 0;
	if (transfer_spend(&writer.budget, count * INDEX_BYTES_PER_OBJECT, fault) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", dir_fd);
	r = git_indexer_new(&indexer, path, 0, NULL, NULL);
	writer.indexer = indexer;
	if (r >= 0)
		r = git_packbuilder_foreach(builder, write_part, &writer);
	if (writer.is_over)
		return fault->code;
	if (r >= 0)
		r = git_indexer_commit(indexer, &writer.progress);
	if (r < 0)
		return git_fault(fault, r, "pack objects");
	*budget = writer.budget;
	return 0;
}

int transfer_set_aside(struct ref_store *store, const char *name, const char *value, json_t *warnings,
		       struct fault *fault)
{
	char aside[2 * REF_NAME_MAX], old[REF_VALUE_SIZE];

	snprintf(aside, sizeof(aside), "%s-%.12s", name, value);
	if (refs_get(&store->refs, aside, old, fault) < 0 ||
	    (!text_equal(old, value) && ref_store_swap(store, aside, "", value, fault) < 0))
		return fault_wrap(fault, "set \"%.300s\" aside", name);
	transfer_warn(warnings, store->worktree,
		      "another version of \"%.300s\" is kept as \"%.320s\" in the %s", name, aside,
		      store->side == SIDE_BASE ? "repository" : "context");
	return 0;
}
