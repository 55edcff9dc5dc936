/*
 * The generation and the holder's name are in a file of their own, which is replaced and never
 * rewritten: on ceph-fuse, taking a lock does not refresh the cached pages of the locked file.
 */
#include "fs/context/lease.h"
#include "base/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define HOLDER_FILE "holder.json"
#define EDIT_BYTE (INT64_C(1) << 60) /* of STATE_FILES_LOCK, above every claim */
#define EDIT_PAUSE_US 2000

static void text_copy(char *to, size_t size, const json_t *holder, const char *key)
{
	const char *text = json_string_value(json_object_get(holder, key));

	snprintf(to, size, "%s", text ? text : "");
}

/* If nobody has held it, the generation is 0. */
int lease_read_holder(const struct context *context, struct holder *ret, struct fault *fault)
{
	AUTO(json_decref) json_t *holder = NULL;
	AUTO(free) char *text = NULL;
	int r = storage_read(context->volume, context->state_fd, HOLDER_FILE, &text);
	json_int_t generation;

	*ret = (struct holder){ 0 };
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
	text_copy(ret->node, sizeof(ret->node), holder, "node");
	text_copy(ret->inbox, sizeof(ret->inbox), holder, "inbox");
	text_copy(ret->address.url, sizeof(ret->address.url), holder, "address");
	text_copy(ret->address.pin, sizeof(ret->address.pin), holder, "pin");
	ret->generation = generation;
	return 0;
}

static int holder_write(const struct context *context, const char *node, const char *inbox,
			const struct node_address *address, int64_t generation, struct fault *fault)
{
	AUTO(json_decref)
	json_t *holder =
		json_pack("{s:I, s:o, s:s, s:s*, s:s*}", "generation", (json_int_t)generation, "node",
			  jsonx_string(node), "inbox", inbox, "address", address ? address->url : NULL, "pin",
			  address && address->pin[0] ? address->pin : NULL);
	AUTO(free) char *text = json_dumps(holder, 0);
	int r = text ? file_replace(context->state_fd, context->state_fd, HOLDER_FILE, text, NULL) : -ENOMEM;

	/* The state's own name must last as long as the first generation does. */
	if (r >= 0 && generation == 1)
		r = dir_sync(context->volume->contexts_fd);
	return r < 0 ? fault_set(fault, r, "write \"%s/" HOLDER_FILE "\"", context->state_path) : 0;
}

static int refuse_busy(const struct context *context, struct fault *fault)
{
	struct holder holder;

	if (lease_read_holder(context, &holder, fault) >= 0 && holder.node[0])
		fault_say(fault, -EBUSY, "context \"%s\" is leased to node \"%s\"", context->id, holder.node);
	else
		fault_say(fault, -EBUSY, "context \"%s\" is leased to another node", context->id);
	return fault_remedy(fault, "use that node, or wait until the context is idle there");
}

int lease_take(struct context *context, const char *node, const char *inbox,
	       const struct node_address *address, struct lease **ret, struct fault *fault)
{
	AUTO(storage_unlock)
	int fd = storage_lock(context->volume, context->state_fd, STATE_LEASE_LOCK, LOCK_EX | LOCK_NB);
	AUTO(storage_unlock) int edit_fd = -1;
	struct holder holder;
	struct lease *lease;
	int64_t generation;

	if (fd == -EWOULDBLOCK)
		return refuse_busy(context, fault);
	if (fd < 0)
		return fault_set(fault, fd, "lock \"%s/" STATE_LEASE_LOCK "\"", context->state_path);
	/* Only now: a waiting node tries often, and one that froze with this lock would stop the holder. */
	edit_fd = state_lock_edit(context->volume, context->state_fd, fault);
	if (edit_fd < 0)
		return fault_wrap(fault, "take the lease of context \"%s\"", context->id);
	if (lease_read_holder(context, &holder, fault) < 0)
		return fault->code;
	generation = holder.generation + 1;
	if (holder_write(context, node, inbox, address, generation, fault) < 0)
		return fault->code;
	lease = malloc(sizeof(*lease));
	if (!lease)
		return fault_set(fault, -ENOMEM, "take the lease of context \"%s\"", context->id);
	*lease =
		(struct lease){ .fd = fd_take(&fd), .mark_fd = -1, .edits_fd = -1, .generation = generation };
	*ret = lease;
	return 0;
}

int lease_share(struct context *context, struct lease **ret, struct fault *fault)
{
	AUTO(storage_unlock)
	int fd = storage_lock(context->volume, context->state_fd, STATE_LEASE_LOCK, LOCK_SH | LOCK_NB);

	if (fd == -EWOULDBLOCK)
		return refuse_busy(context, fault);
	/* Without the file, nobody has ever had the lease. */
	if (fd < 0 && fd != -EROFS)
		return fault_set(fault, fd, "lock \"%s/" STATE_LEASE_LOCK "\"", context->state_path);
	*ret = malloc(sizeof(**ret));
	if (!*ret)
		return fault_set(fault, -ENOMEM, "read the receipts of context \"%s\"", context->id);
	**ret = (struct lease){ .fd = fd_take(&fd), .mark_fd = -1, .edits_fd = -1 };
	return 0;
}

int lease_announce(const struct context *context, struct lease *lease, const char *node, const char *inbox,
		   const struct node_address *address, struct fault *fault)
{
	AUTO(storage_unlock) int edit_fd = state_lock_edit(context->volume, context->state_fd, fault);

	if (edit_fd < 0 || lease_confirm(context, lease, true, fault) < 0)
		return fault->code;
	return holder_write(context, node, inbox, address, lease->generation, fault);
}

/* NFS refuses I/O under a lock that has expired, and an evicted CephFS client refuses all I/O. */
static int lock_exercise(const struct lease *lease)
{
	if (pwrite(lease->fd, "\n", 1, 0) >= 0 && fdatasync(lease->fd) == 0)
		return 0;
	return errno == ENOSPC || errno == EDQUOT ? 0 : -errno;
}

/* Call after a refresh of the state's folder. A successor replaces the file, so the same one needs no
 * reading. */
static int lease_read_generation(const struct context *context, struct lease *lease, bool always_reads,
				 struct holder *ret, struct fault *fault)
{
	const struct stat *known = &lease->holder_status;
	struct stat status;

	if (always_reads || fstatat(context->state_fd, HOLDER_FILE, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return lease_read_holder(context, ret, fault);
	if (status.st_ino == known->st_ino && status.st_size == known->st_size &&
	    memcmp(&status.st_ctim, &known->st_ctim, sizeof(status.st_ctim)) == 0) {
		*ret = (struct holder){ .generation = lease->generation };
		return 0;
	}
	if (lease_read_holder(context, ret, fault) < 0)
		return fault->code;
	if (ret->generation == lease->generation)
		lease->holder_status = status;
	return 0;
}

int lease_confirm(const struct context *context, struct lease *lease, bool asks_storage, struct fault *fault)
{
	int r = asks_storage && !context->volume->is_local ? lock_exercise(lease) : 0;
	struct holder holder;

	if (r < 0)
		fault_set(fault, r, "write under its lock");
	else if (storage_is_at(context->volume, context->state_fd, STATE_LEASE_LOCK, lease->fd) == 0)
		fault_say(fault, -ENOENT, "its lock file has been removed");
	else if (lease_read_generation(context, lease, asks_storage, &holder, fault) < 0)
		r = fault->code;
	else if (holder.generation != lease->generation)
		fault_say(fault, -EBUSY, "node \"%s\" has taken it", holder.node);
	else
		return 0;
	if (r == -EMFILE || r == -ENFILE || r == -ENOMEM)
		return fault_wrap(fault, "confirm the lease of context \"%s\"", context->id);
	fault->code = -ENOLINK;
	return fault_wrap(fault, "this node has lost the lease of context \"%s\"", context->id);
}

/* Each generation has a holder's file of its own, so the mark of a node that lost the lease is never seen. */
void lease_mark_live(const struct context *context, struct lease *lease, bool is_live)
{
	if (lease->is_marked == is_live)
		return;
	/* For writing: NFS delegates a file that is only read, and its clients then keep their locks to
	 * themselves. */
	if (lease->mark_fd < 0)
		lease->mark_fd = open_beneath(context->state_fd, HOLDER_FILE, O_RDWR | O_NONBLOCK, 0);
	if (lease->mark_fd >= 0 && range_lock(lease->mark_fd, is_live ? F_RDLCK : F_UNLCK, 0, 0) == 0)
		lease->is_marked = is_live;
}

static bool mark_find(const struct context *context, struct holder *ret)
{
	AUTO(close) int fd = -1;
	struct fault ignored;

	storage_refresh(context->volume, context->state_fd);
	fd = open_beneath(context->state_fd, HOLDER_FILE, O_RDONLY | O_NONBLOCK, 0);
	return fd >= 0 && range_is_locked(fd, 0, 0) > 0 && lease_read_holder(context, ret, &ignored) >= 0;
}

bool lease_find_live(const struct volume *volume, const char *id, struct holder *ret)
{
	struct context state = { .volume = (struct volume *)volume, .state_path = (char *)id };
	AUTO(close) int state_fd = -1;

	storage_refresh(volume, volume->contexts_fd);
	state.state_fd = state_fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	return state_fd >= 0 && mark_find(&state, ret);
}

int lease_hold_off_jobs(const struct context *context, int lock_fd, const char *inbox, struct fault *fault)
{
	int r = range_lock(lock_fd, F_RDLCK, EDIT_BYTE, 1);
	struct holder holder;

	if (r < 0)
		return fault_set(fault, r, "lock \"%s/" STATE_FILES_LOCK "\"", context->state_path);
	if (!mark_find(context, &holder) || strcmp(holder.inbox, inbox) == 0)
		return 0;
	fault_say(fault, -EAGAIN, "a job has started on node \"%s\" meanwhile, and may be writing it",
		  holder.node);
	return fault_remedy(fault, "nothing was changed, so try again");
}

static bool edit_is_under_way(int lock_fd)
{
	return lock_fd >= 0 && range_is_locked(lock_fd, EDIT_BYTE, 1) > 0;
}

/* Without the file, no file tool has ever changed the context. */
int lease_await_edits(const struct context *context, struct lease *lease, int64_t timeout_ms,
		      struct fault *fault)
{
	int64_t deadline_us = clock_steady_us() + timeout_ms * 1000;

	if (lease->edits_fd < 0) {
		storage_refresh(context->volume, context->state_fd);
		lease->edits_fd = open_beneath(context->state_fd, STATE_FILES_LOCK, O_RDWR | O_NONBLOCK, 0);
	}
	while (edit_is_under_way(lease->edits_fd)) {
		if (clock_steady_us() > deadline_us) {
			fault_say(fault, -EBUSY,
				  "an edit of a file in context \"%s\" did not finish within %g s",
				  context->id, (double)timeout_ms / 1000);
			return fault_remedy(fault, "check that every node and the volume respond");
		}
		usleep(EDIT_PAUSE_US);
	}
	return 0;
}

void lease_release(struct lease *lease)
{
	if (!lease)
		return;
	if (lease->is_marked)
		range_lock(lease->mark_fd, F_UNLCK, 0, 0);
	fd_close(&lease->mark_fd);
	fd_close(&lease->edits_fd);
	auto_storage_unlock(&lease->fd);
	free(lease);
}
