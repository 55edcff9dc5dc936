#include "sched/core/policy-watch.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/buffer.h"
#include "base/jsonfile.h"
#include "base/log.h"
#include "base/path.h"
#include "sched/judge/judge.h"

/* Two edits this close together can leave the same times on a file. */
#define SETTLE_SECONDS 3

struct watched {
	char *path;
	int error; /* of stat */
	struct stat status;
	bool is_recent; /* so only its text can tell whether it has changed again */
	struct buffer text;
};

struct policy_watch {
	const char *dir, *bound_volume;
	struct watched files[2];
	struct policy *policy;
	struct fault fault;
	json_t *inert_rules;

	/* From policy_watch_read. */
	const struct config *reviewed_with;
	struct policy *next_policy; /* or NULL */
	struct fault next_fault;
	json_t *next_inert_rules; /* or NULL */
};

static bool is_same_status(const struct stat *left, const struct stat *right)
{
	return left->st_dev == right->st_dev && left->st_ino == right->st_ino &&
	       left->st_size == right->st_size && left->st_ctim.tv_sec == right->st_ctim.tv_sec &&
	       left->st_ctim.tv_nsec == right->st_ctim.tv_nsec;
}

static bool watched_text_changed(struct watched *file)
{
	AUTO(close) int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	AUTO(buffer_clear) struct buffer old = file->text;
	int r = fd < 0 ? -EIO : 1;

	file->text = (struct buffer){ 0 };
	while (r > 0 && buffer_size(&file->text) <= JSONFILE_SIZE_MAX)
		r = buffer_read(&file->text, fd, 16384);
	return r < 0 || buffer_size(&old) != buffer_size(&file->text) ||
	       memcmp(buffer_front(&old), buffer_front(&file->text), buffer_size(&old)) != 0;
}

static bool watched_changed(struct watched *file)
{
	time_t now = time(NULL);
	struct stat status = { 0 };
	int error = errno_result(stat(file->path, &status));
	bool was_recent = file->is_recent, changed;

	/* A link to nothing is not the same as no file. */
	if (error == -ENOENT)
		(void)lstat(file->path, &status);
	changed = error != file->error || !is_same_status(&status, &file->status);
	file->error = error;
	file->status = status;
	file->is_recent = S_ISREG(status.st_mode) && now - status.st_ctim.tv_sec < SETTLE_SECONDS;
	if (S_ISREG(status.st_mode) && (was_recent || file->is_recent) && watched_text_changed(file))
		changed = true;
	return changed;
}

static bool watch_changed(struct policy_watch *watch)
{
	bool changed = false;

	for (size_t i = 0; watch->dir && i < COUNT_OF(watch->files); i++)
		changed |= watched_changed(&watch->files[i]);
	return changed;
}

static int watch_load(const struct policy_watch *watch, struct policy **ret, struct fault *fault)
{
	AUTO(policy_unref) struct policy *policy = NULL;
	int r = policy_load(watch->dir, &policy, fault);

	if (r >= 0 && watch->bound_volume)
		r = policy_check_binds(policy, watch->bound_volume, fault);
	if (r >= 0)
		*ret = TAKE(policy);
	return r;
}

int policy_watch_new(const char *dir, const char *bound_volume, struct policy_watch **ret,
		     struct fault *fault)
{
	static const char *const names[] = { "settings.json", "sources.json" };
	AUTO(policy_watch_free) struct policy_watch *watch = calloc(1, sizeof(*watch));

	if (!watch)
		return fault_set(fault, -ENOMEM, "load the policy");
	watch->dir = dir;
	watch->bound_volume = bound_volume;
	for (size_t i = 0; dir && i < COUNT_OF(names); i++) {
		watch->files[i].path = path_join(dir, names[i]);
		if (!watch->files[i].path)
			return fault_set(fault, -ENOMEM, "load the policy");
	}
	watch_changed(watch);
	if (watch_load(watch, &watch->policy, fault) < 0)
		return fault->code;
	*ret = TAKE(watch);
	return 0;
}

void policy_watch_free(struct policy_watch *watch)
{
	if (!watch)
		return;
	for (size_t i = 0; i < COUNT_OF(watch->files); i++) {
		free(watch->files[i].path);
		buffer_clear(&watch->files[i].text);
	}
	policy_unref(watch->policy);
	json_decref(watch->inert_rules);
	free(watch);
}

void policy_watch_read(struct policy_watch *watch, const struct config *config, const char *volume_path)
{
	/* A failure to read, unlike a malformed text, can pass with no edit. */
	bool tries_again = watch->next_fault.code < 0 && watch->next_fault.code != -EINVAL;

	if ((watch_changed(watch) || tries_again) &&
	    watch_load(watch, &watch->next_policy, &watch->next_fault) >= 0)
		watch->next_fault.code = 0;
	if (!watch->next_policy && watch->reviewed_with == config)
		return;
	watch->next_inert_rules =
		policy_inert_rules(watch->next_policy ?: watch->policy, config, volume_path);
	watch->reviewed_with = watch->next_inert_rules ? config : NULL;
}

struct policy *policy_watch_get(const struct policy_watch *watch)
{
	return watch->policy;
}

json_t *policy_watch_inert_rules(const struct policy_watch *watch)
{
	return watch->inert_rules;
}

const struct fault *policy_watch_fault(const struct policy_watch *watch)
{
	return watch->fault.code < 0 ? &watch->fault : NULL;
}

static void log_inert_rule(const json_t *entry)
{
	log_line("%s: %s %s: %s", json_string_value(json_object_get(entry, "file")),
		 json_string_value(json_object_get(entry, "rule")),
		 json_string_value(json_object_get(entry, "effect")),
		 json_string_value(json_object_get(entry, "why")));
}

void policy_watch_adopt(struct policy_watch *watch)
{
	const struct fault *fault = &watch->next_fault;
	json_t *found = TAKE(watch->next_inert_rules);

	if (fault->code < 0 && (watch->fault.code == 0 || strcmp(watch->fault.text, fault->text) != 0))
		log_line("keeping the last good policy: %s", FAULT_MESSAGE(fault));
	watch->fault = *fault;
	if (watch->next_policy) {
		policy_unref(watch->policy);
		watch->policy = TAKE(watch->next_policy);
	}
	if (!found)
		return;
	if (!json_equal(found, watch->inert_rules)) {
		for (size_t i = 0; i < json_array_size(found); i++)
			log_inert_rule(json_array_get(found, i));
	}
	json_decref(watch->inert_rules);
	watch->inert_rules = found;
}
