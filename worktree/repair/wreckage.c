#include "worktree/repair/wreckage.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/io.h"
#include "base/log.h"
#include "fs/context/quota-store.h"
#include "fs/context/usage-scan.h"
#include "worktree/common/safe-file.h"
#include "worktree/publish/exchange.h"

#define NOTES_MAX 100

void auto_wreckage_clear(struct wreckage *wreckage)
{
	json_decref(TAKE(wreckage->repairs));
}

/* It counts for itself, since the quota store has yet to learn of earlier repairs. */
static int check_quota(const struct context *context, struct fault *fault)
{
	struct limits limits;
	struct amount used;

	if (quota_store_read_limits(context, &limits, fault) < 0)
		return fault->code;
	if (limits.bytes <= 0 && limits.inodes <= 0)
		return 0;
	if (usage_scan_context(context, NULL, &used) == -EACCES) {
		fault_say(fault, -EDQUOT, "a folder of the context can't be read, so its usage is unknown");
		return fault_remedy(fault, "in a job, run: chmod -R u+rX .");
	}
	if ((limits.bytes <= 0 || used.bytes <= limits.bytes) &&
	    (limits.inodes <= 0 || used.inodes <= limits.inodes))
		return 0;
	fault_say(fault, -EDQUOT, "the context is over its quota");
	return fault_remedy(fault, "make room in it, or use: workfs context set %s --quota SIZE --inodes N",
			    context->id);
}

static int begin(struct wreckage *wreckage, struct fault *fault)
{
	const struct worktree *worktree = wreckage->worktree;
	char date[32], random[9], aside[64];
	time_t now = time(NULL);
	struct tm parts;
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return fault_set(fault, r, "name the wreckage");
	if (check_quota(worktree->context, fault) < 0 ||
	    safe_write(worktree->records_fd, REPAIR_MARK, "", 0, fault) < 0)
		return fault->code;
	r = dir_sync(worktree->records_fd);
	if (r < 0)
		return fault_set(fault, r, "flush the worktree's records");
	strftime(date, sizeof(date), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
	snprintf(wreckage->path, sizeof(wreckage->path), WRECKAGE_DIR "/%s-%s", date, random);
	snprintf(aside, sizeof(aside), WRECKAGE_DIR "-%s", random);
	if (dir_grant_access(worktree->private_fd, WRECKAGE_DIR) == -ENOTDIR &&
	    renameat(worktree->private_fd, WRECKAGE_DIR, worktree->private_fd, aside) < 0)
		return fault_set(fault, -errno, "move \"" WRECKAGE_DIR "\" aside");
	wreckage->repairs = json_object();
	return 0;
}

int wreckage_note(struct wreckage *wreckage, const char *path, struct fault *fault, const char *format, ...)
{
	va_list arguments;
	char text[256];

	if (!wreckage->repairs && begin(wreckage, fault) < 0)
		return fault->code;
	if (json_object_size(wreckage->repairs) >= NOTES_MAX)
		return report_set(wreckage->repairs, "more", "was repaired than is listed here", fault);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	return report_set(wreckage->repairs, path, text, fault);
}

static int put(struct wreckage *wreckage, const char *path, const char *new_name, bool moves,
	       struct fault *fault)
{
	int private_fd = wreckage->worktree->private_fd;
	const char *name = basename(path);
	AUTO(close) int from_fd = safe_open_parent(private_fd, path, O_RDONLY);
	char parent[PATH_MAX];

	if (from_fd < 0)
		return from_fd == -ENOENT ? 0 : fault_set(fault, from_fd, "set \"%s\" aside", path);
	/* A folder must be writable to get a new parent. */
	if (dir_grant_access(from_fd, name) == -ENOENT)
		return 0;
	snprintf(parent, sizeof(parent), "%s/%.*s", wreckage->path, (int)(name - path), path);
	AUTO(close) int to_fd = safe_make_dir(private_fd, parent, fault);

	if (to_fd < 0)
		return to_fd;
	if ((moves ? renameat(from_fd, name, to_fd, new_name) : linkat(from_fd, name, to_fd, new_name, 0)) <
		    0 ||
	    fsync(to_fd) < 0)
		return fault_set(fault, -errno, "set \"%s\" aside", path);
	wreckage->is_used = true;
	return 0;
}

int wreckage_take(struct wreckage *wreckage, const char *path, struct fault *fault)
{
	return put(wreckage, path, basename(path), true, fault);
}

int wreckage_take_as(struct wreckage *wreckage, const char *path, const char *name, struct fault *fault)
{
	return put(wreckage, path, name, true, fault);
}

int wreckage_link(struct wreckage *wreckage, const char *path, struct fault *fault)
{
	return put(wreckage, path, basename(path), false, fault);
}

int wreckage_keep_ref(struct wreckage *wreckage, const char *name, const char *value, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", wreckage->path, name);
	wreckage->is_used = true;
	return safe_printf(wreckage->worktree->private_fd, path, fault, "%s\n", value);
}

void wreckage_finish(const struct worktree *worktree)
{
	unlinkat(worktree->records_fd, REPAIR_MARK, 0);
}

void wreckage_report(const struct wreckage *wreckage, json_t *published)
{
	const struct worktree *worktree = wreckage->worktree;
	const struct context *context = worktree->context;
	size_t count = json_object_size(wreckage->repairs);
	char cause[2 * REF_VALUE_SIZE], stored[PATH_MAX], seen[PATH_MAX];
	void *first = json_object_iter(wreckage->repairs);

	if (count == 0)
		return;
	snprintf(cause, sizeof(cause), "\"%s\" %s%s", json_object_iter_key(first),
		 json_string_value(json_object_iter_value(first)), count > 1 ? ", among other repairs" : "");
	snprintf(stored, sizeof(stored), "%s/" PRIVATE_DIR "/%s/%s", context->state_path, worktree->name,
		 wreckage->path);
	snprintf(seen, sizeof(seen), "%s/%s/%s", context->volume->path, worktree->base->git_dir,
		 wreckage->path);
	log_line("repaired worktree \"%s\" of context \"%s\": %s%s%s", worktree->name, context->id, cause,
		 wreckage->is_used ? "; the old state is in " : "", wreckage->is_used ? stored : "");
	json_object_set(published, "repaired", json_true());
	json_object_set(published, "repairs", wreckage->repairs);
	json_object_set_new(published, "cause", jsonx_string(cause));
	if (wreckage->is_used)
		json_object_set_new(
			published, "set_aside",
			json_pack("{s:o, s:o}", "path", jsonx_string(stored), "in_jobs", jsonx_string(seen)));
}
