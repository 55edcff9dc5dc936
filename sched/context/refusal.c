#include "sched/context/refusal.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/dir.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/quota-store.h"
#include "fs/volume/storage.h"
#include "worktree/layout.h"

#define REFUSAL_FORMAT 1
#define REFUSAL_SIZE_MAX ((size_t)4 << 20)

static int records_open(const struct context *context, const char *name)
{
	char path[sizeof(RECORDS_DIR "/") + REPO_NAME_MAX];

	snprintf(path, sizeof(path), RECORDS_DIR "/%s", name);
	return open_beneath(context->state_fd, path, O_RDONLY | O_DIRECTORY, 0);
}

static json_int_t room_of(int64_t limit, int64_t used)
{
	return limit > 0 ? limit - amount_clamp(used) : AMOUNT_MAX;
}

/* What a publish has at its disposal. More of any of these may let it succeed. */
static json_t *means_list(const struct context *context, const json_t *request)
{
	struct usage usage;
	struct fault fault;

	if (quota_store_read(context->volume, context->id, &usage, &fault) < 0)
		return NULL;
	return json_pack("{s:O, s:O, s:I, s:I}", "memory_bytes", json_object_get(request, "memory_bytes"),
			 "cpu_ms", json_object_get(request, "cpu_ms"), "bytes",
			 room_of(usage.limits.bytes, usage.bytes), "inodes",
			 room_of(usage.limits.inodes, usage.inodes));
}

void refusal_note(const struct context *context, const char *name, const json_t *request,
		  const json_t *account)
{
	AUTO(json_decref) json_t *means = means_list(context, request);
	AUTO(close) int fd = records_open(context, name);

	/* Room in the quota does not help a helper that was ended. */
	if (json_object_get(account, "error")) {
		json_object_del(means, "bytes");
		json_object_del(means, "inodes");
	}
	AUTO(json_decref)
	json_t *file =
		json_pack("{s:i, s:O, s:O}", "format", REFUSAL_FORMAT, "means", means, "account", account);
	AUTO(free) char *text = json_dumps(file, JSON_COMPACT);

	if (fd >= 0 && text)
		file_replace(context->state_fd, fd, REFUSAL_FILE, text, NULL);
}

json_t *refusal_recall(const struct context *context, const char *name, const json_t *request)
{
	AUTO(close) int fd = records_open(context, name);
	AUTO(free) char *text = NULL;
	size_t size = 0;

	if (fd < 0 ||
	    storage_read_sized(context->volume, fd, REFUSAL_FILE, REFUSAL_SIZE_MAX, &text, &size) < 0)
		return NULL;
	AUTO(json_decref)
	json_t *file = json_loadb(text, size, 0, NULL), *means = means_list(context, request);
	json_t *account = json_object_get(file, "account"), *then;
	const char *key;

	if (json_integer_value(json_object_get(file, "format")) != REFUSAL_FORMAT || !means ||
	    !json_object_get(account, "over_limit"))
		return NULL;
	json_object_foreach (json_object_get(file, "means"), key, then) {
		if (json_integer_value(json_object_get(means, key)) > json_integer_value(then))
			return NULL;
	}
	json_object_clear(json_object_get(account, "refs"));
	json_object_del(account, "displaced");
	return json_incref(account);
}
