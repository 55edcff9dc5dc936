#include "sched/cluster/growth.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "sched/cluster/quantity.h"

#define ELASTIC_BYTES (INT64_C(1) << 60) /* EFS shows 8 EiB */
#define CONFLICT_TRIES 3
#define NOTE_TARGET "workfs/grown-to"
#define NOTE_FILESYSTEM "workfs/filesystem-before"
/* The API server's admission check has no reason code of its own. */
#define CANNOT_EXPAND "must support resize"

#define QUANTITY(bytes) quantity_format((bytes), (char[QUANTITY_TEXT_SIZE]){ 0 })

const char *const growth_state_names[GROWTH_STATE_COUNT] = {
	"unchecked", "ok", "elastic", "resizing", "capped", "not_expandable", "refused", "failed", "unknown",
};

struct check {
	struct kube_api *api;
	const struct kubernetes_config *config;
	struct kube_object object;
	int64_t filesystem_bytes;
	bool is_full;
	struct growth *growth;
};

/* Returns 0, which ends the check. */
PRINTF_LIKE(3)
static int conclude(const struct check *check, enum growth_state state, const char *format, ...)
{
	va_list arguments;

	check->growth->state = state;
	va_start(arguments, format);
	vsnprintf(check->growth->detail, sizeof(check->growth->detail), format, arguments);
	va_end(arguments);
	return 0;
}

static int conclude_fault(const struct check *check, const struct fault *fault)
{
	bool is_refusal = fault->code == -EACCES || fault->code == -ENOENT;

	return conclude(check, is_refusal ? GROWTH_REFUSED : GROWTH_UNKNOWN, "%s", FAULT_MESSAGE(fault));
}

/* Full as df counts it: blocks that are reserved for root are neither used nor free. */
static int check_measure(struct check *check, int volume_fd, struct fault *fault)
{
	struct statvfs space;
	double used;

	if (fstatvfs(volume_fd, &space) < 0)
		return fault_set(fault, -EIO, "measure the volume");
	if (__builtin_mul_overflow(space.f_blocks, space.f_frsize, &check->filesystem_bytes))
		check->filesystem_bytes = INT64_MAX;
	used = (double)space.f_blocks - (double)space.f_bfree;
	check->is_full =
		used * 100 > (used + (double)space.f_bavail) * (double)check->config->grow_at_percent;
	return 0;
}

static const json_t *claim_condition(const json_t *claim, const char *type)
{
	json_t *condition;
	size_t i;

	json_array_foreach (KUBE_AT(claim, "status", "conditions"), i, condition) {
		if (!strcmp(KUBE_TEXT(condition, "type"), type) &&
		    !strcmp(KUBE_TEXT(condition, "status"), "True"))
			return condition;
	}
	return NULL;
}

/* The resizer's complaint, or NULL. Its statuses ended in "Failed" before Kubernetes 1.31. */
static const char *claim_failure(const json_t *claim)
{
	const char *status = KUBE_TEXT(claim, "status", "allocatedResourceStatuses", "storage");
	const json_t *error =
		claim_condition(claim, "ControllerResizeError") ?: claim_condition(claim, "NodeResizeError");

	if (error)
		return KUBE_TEXT(error, "message");
	return strstr(status, "Infeasible") || strstr(status, "Failed") ? status : NULL;
}

/* The proportion covers a growth that someone else asked for. A filesystem's own overhead is far less. */
static bool filesystem_lags(const struct check *check, const json_t *claim, int64_t request, int64_t capacity)
{
	const json_t *notes = KUBE_AT(claim, "metadata", "annotations");

	return check->filesystem_bytes < capacity / 4 * 3 ||
	       (quantity_parse(KUBE_TEXT(notes, NOTE_TARGET)) == request &&
		check->filesystem_bytes <= quantity_parse(KUBE_TEXT(notes, NOTE_FILESYSTEM)));
}

/* Returns the claim's size if it is to grow. Otherwise it concludes. */
static int64_t check_judge(const struct check *check, const json_t *claim)
{
	int64_t request = quantity_parse(KUBE_TEXT(claim, "spec", "resources", "requests", "storage"));
	int64_t capacity = quantity_parse(KUBE_TEXT(claim, "status", "capacity", "storage"));
	const char *failure = claim_failure(claim);

	if (request <= 0 || capacity <= 0 || strcmp(KUBE_TEXT(claim, "status", "phase"), "Bound") != 0)
		return conclude(check, GROWTH_UNKNOWN, "it is not bound, so it can't be this volume's");
	if (failure)
		return conclude(check, GROWTH_FAILED, "the resize to %s failed: %.600s", QUANTITY(request),
				failure);
	if (request > capacity || claim_condition(claim, "Resizing") ||
	    claim_condition(claim, "FileSystemResizePending"))
		return conclude(check, GROWTH_RESIZING, "the resize to %s is pending", QUANTITY(request));
	if (check->filesystem_bytes / 2 > capacity)
		return conclude(check, GROWTH_ELASTIC,
				"its %s do not limit the filesystem, which is far larger",
				QUANTITY(capacity));
	if (!check->is_full)
		return conclude(check, GROWTH_OK, "it has %s, and room", QUANTITY(capacity));
	if (filesystem_lags(check, claim, request, capacity))
		return conclude(check, GROWTH_RESIZING, "the filesystem does not yet show its %s",
				QUANTITY(capacity));
	if (capacity >= check->config->max_bytes)
		return conclude(
			check, GROWTH_CAPPED,
			"it is over %d%% full, and has reached the cap of %s (raise kubernetes.max_size, "
			"or delete contexts)",
			(int)check->config->grow_at_percent, QUANTITY(check->config->max_bytes));
	return capacity;
}

/* -EAGAIN: the claim has changed meanwhile. */
static int check_grow(const struct check *check, const json_t *claim, int64_t size)
{
	int64_t target = size > check->config->max_bytes / 2 ? check->config->max_bytes : 2 * size;
	const char *version = KUBE_TEXT(claim, "metadata", "resourceVersion"), *wanted = QUANTITY(target);
	AUTO(json_decref) json_t *patch = NULL;
	AUTO(json_decref) json_t *patched = NULL;
	struct fault fault;

	patch = json_pack("{s:{s:s, s:{s:s, s:s}}, s:{s:{s:{s:s}}}}", "metadata", "resourceVersion", version,
			  "annotations", NOTE_TARGET, wanted, NOTE_FILESYSTEM,
			  QUANTITY(check->filesystem_bytes), "spec", "resources", "requests", "storage",
			  wanted);
	if (!patch || !version[0])
		return conclude(check, GROWTH_UNKNOWN, "no patch could be made for its version");
	if (kube_api_call(check->api, &check->object, patch, &patched, &fault) >= 0) {
		snprintf(check->growth->step, sizeof(check->growth->step), "from %s to %s", QUANTITY(size),
			 wanted);
		return conclude(check, GROWTH_RESIZING, "the resize to %s is pending", wanted);
	}
	if (fault.code == -EAGAIN)
		return -EAGAIN;
	if (fault.code == -EACCES && strstr(fault.text, CANNOT_EXPAND))
		return conclude(
			check, GROWTH_NOT_EXPANDABLE,
			"it is over %d%% full, and its storage class \"%.253s\" can't expand it (set the "
			"class's allowVolumeExpansion if its driver can, or delete contexts)",
			(int)check->config->grow_at_percent, KUBE_TEXT(claim, "spec", "storageClassName"));
	fault_wrap(&fault, "grow it to %s", wanted);
	return conclude_fault(check, &fault);
}

static int check_once(struct check *check, int volume_fd)
{
	AUTO(json_decref) json_t *claim = NULL;
	struct fault fault;
	int64_t size;

	if (check_measure(check, volume_fd, &fault) < 0)
		return conclude_fault(check, &fault);
	if (check->filesystem_bytes == 0 || check->filesystem_bytes >= ELASTIC_BYTES)
		return conclude(check, GROWTH_ELASTIC, "the filesystem has no fixed size");
	/* Measured again, since a whole resize may have gone by while the API took its time. */
	if (kube_api_call(check->api, &check->object, NULL, &claim, &fault) < 0 ||
	    check_measure(check, volume_fd, &fault) < 0)
		return conclude_fault(check, &fault);
	size = check_judge(check, claim);
	return size > 0 ? check_grow(check, claim, size) : 0;
}

void growth_check(struct kube_api *api, const struct kubernetes_config *config, int volume_fd,
		  struct growth *ret)
{
	struct check check = {
		.api = api,
		.config = config,
		.object = { .kind = "persistentvolumeclaims", .name = config->claim },
		.growth = ret,
	};

	*ret = (struct growth){ 0 };
	for (int tries = 0; tries < CONFLICT_TRIES; tries++) {
		if (check_once(&check, volume_fd) != -EAGAIN)
			return;
	}
	conclude(&check, GROWTH_UNKNOWN, "it kept changing while it was being grown");
}
