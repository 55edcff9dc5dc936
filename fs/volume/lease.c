/*
 * The generation and the holder's name are in a file of their own, which is replaced and never
 * rewritten: on ceph-fuse, taking a lock does not refresh the cached pages of the locked file.
 */
#include "fs/volume/lease.h"

#include <sys/file.h>

#include "base/jsonx.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define HOLDER_FILE "holder.json"

/* *ret stays NULL if nobody has held the lease. */
static int holder_read(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *holder = NULL;
	AUTO(free) char *text = NULL;
	int r = storage_read(context->volume, context->state_fd, HOLDER_FILE, &text);
	json_int_t generation;

	if (r == -ENOENT)
		return 0;
	if (r < 0)
		return fault_set(fault, r, "read \"%s/" HOLDER_FILE "\"", context->state_path);
	holder = json_loads(text, 0, NULL);
	generation = json_integer_value(json_object_get(holder, "generation"));
	if (generation < 1 || generation == INT64_MAX) {
		fault_say(fault, -EUCLEAN, "\"%s/" HOLDER_FILE "\" is damaged", context->state_path);
		return fault_remedy(fault,
				    "write {\"generation\": N} there, with N above that of every receipt");
	}
	*ret = TAKE(holder);
	return 0;
}

static int holder_write(const struct context *context, const char *node, int64_t generation,
			struct fault *fault)
{
	AUTO(json_decref)
	json_t *holder =
		json_pack("{s:I, s:o}", "generation", (json_int_t)generation, "node", jsonx_string(node));
	AUTO(free) char *text = json_dumps(holder, 0);
	int r = text ? storage_replace(context->state_fd, context->state_fd, HOLDER_FILE, text, NULL)
		     : -ENOMEM;

	/* The state's own name must last as long as the first generation does. */
	if (r >= 0 && generation == 1)
		r = storage_sync_dir(context->volume->contexts_fd);
	return r < 0 ? fault_set(fault, r, "write \"%s/" HOLDER_FILE "\"", context->state_path) : 0;
}

static int refuse_busy(const struct context *context, struct fault *fault)
{
	AUTO(json_decref) json_t *holder = NULL;
	const char *node;

	holder_read(context, &holder, fault);
	node = json_string_value(json_object_get(holder, "node"));
	if (node)
		fault_say(fault, -EBUSY, "context \"%s\" is leased to node \"%s\"", context->id, node);
	else
		fault_say(fault, -EBUSY, "context \"%s\" is leased to another node", context->id);
	return fault_remedy(fault, "use that node, or wait until the context is idle there");
}

int lease_take(struct context *context, const char *node, struct lease **ret, struct fault *fault)
{
	/* Held throughout, so that a refusal never names the holder before the present one. */
	AUTO(storage_unlock) int edit_fd = state_lock_edit(context->volume, context->state_fd, fault);
	AUTO(json_decref) json_t *holder = NULL;
	AUTO(storage_unlock) int fd = -1;
	struct lease *lease;
	int64_t generation;

	if (edit_fd < 0)
		return fault_wrap(fault, "take the lease of context \"%s\"", context->id);
	fd = storage_lock(context->volume, context->state_fd, STATE_LEASE_LOCK, LOCK_EX | LOCK_NB);
	if (fd == -EWOULDBLOCK)
		return refuse_busy(context, fault);
	if (fd < 0)
		return fault_set(fault, fd, "lock \"%s/" STATE_LEASE_LOCK "\"", context->state_path);
	if (holder_read(context, &holder, fault) < 0)
		return fault->code;
	generation = json_integer_value(json_object_get(holder, "generation")) + 1;
	if (holder_write(context, node, generation, fault) < 0)
		return fault->code;
	lease = malloc(sizeof(*lease));
	if (!lease)
		return fault_set(fault, -ENOMEM, "take the lease of context \"%s\"", context->id);
	*lease = (struct lease){ .fd = fd_take(&fd), .generation = generation };
	*ret = lease;
	return 0;
}

void lease_release(struct lease *lease)
{
	if (!lease)
		return;
	auto_storage_unlock(&lease->fd);
	free(lease);
}
