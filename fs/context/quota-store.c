#include "fs/context/quota-store.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/usage-file.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define LIMITS_FILE "limits.json"
#define LIMITS_VERSION 1
#define USAGE_KEY "disk_usage_bytes"
#define ANSWER_WAIT_US 1000000
#define ANSWER_POLL_US 10000

static int limits_read(const struct volume *volume, int state_fd, const char *id, struct limits *ret,
		       struct fault *fault)
{
	AUTO(json_decref) json_t *object = NULL;
	AUTO(free) char *text = NULL;
	json_int_t version, bytes, inodes;
	int r = storage_read(volume, state_fd, LIMITS_FILE, &text);

	if (r == -ENOENT) {
		*ret = (struct limits){ -1, -1 };
		return 0;
	}
	if (r < 0 && r != -EFBIG)
		return fault_set(fault, r, "read the limits of context \"%s\"", id);
	object = r < 0 ? NULL : json_loads(text, 0, NULL);
	r = json_unpack(object, "{s:I, s:I, s:I}", "version", &version, "bytes", &bytes, "inodes", &inodes);
	if (r < 0 || version != LIMITS_VERSION || bytes < -1 || inodes < -1) {
		fault_say(fault, -EBADMSG,
			  "\"%s/" STATE_DIR "/" STATE_CONTEXTS "/%s/" LIMITS_FILE
			  "\" is damaged, or is from a newer workfs",
			  volume->path, id);
		return fault_remedy(fault, "upgrade, or remove it and set the limits again");
	}
	*ret = (struct limits){ bytes, inodes };
	return 0;
}

int quota_store_read_limits(const struct context *context, struct limits *ret, struct fault *fault)
{
	return limits_read(context->volume, context->state_fd, context->id, ret, fault);
}

int quota_store_update_limits(const struct context *context, struct limits *limits, uint64_t *version,
			      struct fault *fault)
{
	uint64_t found = storage_version(context->volume, context->state_fd, LIMITS_FILE);

	if (found && found == *version)
		return 0;
	if (quota_store_read_limits(context, limits, fault) < 0)
		return fault->code;
	*version = found;
	return 0;
}

/* Returns whether that changed anything. */
static bool limits_merge(struct limits *limits, const struct limits *wanted, bool only_if_unset)
{
	struct limits old = *limits;

	if (wanted->bytes >= 0 && (!only_if_unset || old.bytes < 0))
		limits->bytes = wanted->bytes;
	if (wanted->inodes >= 0 && (!only_if_unset || old.inodes < 0))
		limits->inodes = wanted->inodes;
	return limits->bytes != old.bytes || limits->inodes != old.inodes;
}

static int limits_change(struct context *context, const struct limits *wanted, bool only_if_unset,
			 struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	struct limits limits = { 0 };
	char text[128];
	int r;

	if (lock_fd < 0 || quota_store_read_limits(context, &limits, fault) < 0)
		return fault->code;
	limits_merge(&limits, wanted, only_if_unset);
	snprintf(text, sizeof(text), "{\"version\": %d, \"bytes\": %lld, \"inodes\": %lld}\n", LIMITS_VERSION,
		 (long long)limits.bytes, (long long)limits.inodes);
	r = file_replace(context->state_fd, context->state_fd, LIMITS_FILE, text, NULL);
	return r < 0 ? fault_set(fault, r, "write the limits of context \"%s\"", context->id) : 0;
}

/* A view that answers has given back the slice that it took under the old limits. */
static void await_writers(const struct context *context)
{
	AUTO(usage_file_close) struct usage_file *usage_file = NULL;
	int64_t deadline_us = clock_steady_us() + ANSWER_WAIT_US;
	uint64_t round;

	if (usage_file_open(context, &usage_file) < 0 || usage_file_begin(usage_file) < 0)
		return;
	round = ++usage_file->page.head.round;
	while (usage_file_commit(usage_file) == 0 &&
	       usage_file_count_others(usage_file, SLOT_CHANGING, round) && clock_steady_us() < deadline_us) {
		usleep(ANSWER_POLL_US);
		if (usage_file_begin(usage_file) < 0)
			return;
	}
}

int quota_store_set_limits(struct context *context, const struct limits *limits, bool only_if_unset,
			   struct fault *fault)
{
	struct limits current = { 0 };

	if (limits->bytes < -1 || limits->inodes < -1)
		return fault_say(fault, -EINVAL, "a limit of context \"%s\" can't be negative", context->id);
	if (quota_store_read_limits(context, &current, fault) < 0)
		return fault->code;
	if (!limits_merge(&current, limits, only_if_unset))
		return 0;
	if (limits_change(context, limits, only_if_unset, fault) < 0)
		return fault->code;
	await_writers(context);
	return 0;
}

int quota_store_read(struct volume *volume, const char *id, struct usage *ret, struct fault *fault)
{
	struct usage usage = { { -1, -1 }, -1, -1 };
	struct usage_head head = { 0 };
	AUTO(close) int fd = -1;
	int r;

	if (context_check_id(id, fault) < 0)
		return fault->code;
	storage_refresh(volume, volume->contexts_fd);
	r = fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	if (fd >= 0 && storage_has(volume, fd, STATE_DELETED) <= 0) {
		if (limits_read(volume, fd, id, &usage.limits, fault) < 0)
			return fault->code;
		r = usage_file_peek(volume, fd, &head);
	}
	if (r < 0 && r != -ENOENT) {
		fault_set(fault, r, "read the usage of context \"%s\"", id);
		return r == -EPROTO ? fault_remedy(fault, "a newer workfs has counted it: upgrade") : r;
	}
	if (head.is_counted) {
		usage.bytes = head.used.bytes;
		usage.inodes = head.used.inodes;
	}
	*ret = usage;
	return 0;
}

static int recount(const struct context *context, struct usage_file *usage_file)
{
	const struct usage_head *head = &usage_file->page.head;
	struct amount found;
	uint64_t joins;
	bool is_exact;
	int r = usage_file_begin(usage_file);

	if (r < 0 || (r = usage_file_commit(usage_file)) < 0)
		return r;
	joins = head->joins;
	is_exact = !usage_file_count_others(usage_file, SLOT_HOLDING, USAGE_ANY_ROUND);
	if (usage_scan_context(context, NULL, &found) < 0)
		is_exact = false;
	r = usage_file_begin(usage_file);
	if (r < 0)
		return r;
	usage_file_record_count(usage_file, found, is_exact && head->joins == joins);
	return usage_file_commit(usage_file);
}

int quota_store_recount(struct context *context, struct fault *fault)
{
	AUTO(usage_file_close) struct usage_file *usage_file = NULL;
	int r = usage_file_open(context, &usage_file);

	if (r == 0)
		r = recount(context, usage_file);
	return r < 0 ? fault_set(fault, r, "count the usage of context \"%s\"", context->id) : 0;
}

/* True if the file needs no change. A missing one is left for the next job's start to make. */
static bool notice_is_current(const struct context *context, int64_t bytes)
{
	AUTO(close) int fd = open_beneath(context->fd, CONTEXT_FILE, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	AUTO(json_decref) json_t *keys = NULL;
	char text[4096];
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text));
	const json_t *value;

	if (size < 0)
		return true;
	keys = json_loadb(text, size, 0, NULL);
	value = json_object_get(keys, USAGE_KEY);
	return json_is_integer(value) && json_integer_value(value) == bytes;
}

/* Looks at the quota store again after writing, since another view may have written a later figure before. */
void quota_store_tell(struct context *context)
{
	for (int attempt = 0; attempt < 2; attempt++) {
		AUTO(json_decref) json_t *changes = NULL;
		struct usage_head head;
		struct fault fault;

		if (usage_file_peek(context->volume, context->state_fd, &head) < 0 || !head.is_counted ||
		    notice_is_current(context, head.used.bytes))
			return;
		changes = json_pack("{s:I}", USAGE_KEY, (json_int_t)head.used.bytes);
		/* A full volume or a damaged file only leaves the old figure there. */
		if (context_update(context, changes, &fault) < 0)
			return;
	}
}

void quota_store_adjust(struct context *context, struct amount before, struct amount after)
{
	AUTO(usage_file_close) struct usage_file *usage_file = NULL;

	if ((amount_fits(before, after) && amount_fits(after, before)) ||
	    usage_file_open(context, &usage_file) < 0 || usage_file_begin(usage_file) < 0)
		return;
	struct usage_head *head = &usage_file->page.head;

	head->used = amount_sub(amount_add(head->used, after), before);
	/* A scan that is under way may have read the old figure, and must not lower the usage to it. */
	head->activity++;
	if (usage_file_commit(usage_file) == 0)
		quota_store_tell(context);
}
