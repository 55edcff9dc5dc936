/* Deleting a context. state.h explains the step that commits. */
#include <fcntl.h>

#include "fs/context/expiry.h"
#include "fs/context/lifetime.h"
#include "fs/context/quota-store.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

/* With no folder left to move, retiring the state is the step that deletes. A purge moves none. */
static int detach(const struct volume *volume, const char *id, struct expiry *purge, struct fault *fault)
{
	AUTO(storage_unlock) int use_fd = -1;
	AUTO(storage_unlock) int lease_fd = -1;
	AUTO(close) int state_fd = state_seize(volume, id, &use_fd, &lease_fd, fault);
	AUTO(close) int fd = -ENOENT;
	int r;

	if (state_fd < 0)
		return state_fd;
	if (purge && expiry_judge(volume, id, purge) != VERDICT_PURGE)
		return 0;
	if (!purge)
		fd = state_open_workspace(volume, id, O_PATH, fault);
	if (fd != -ENOENT && (fd < 0 || state_move_workspace(volume, id, state_fd, STATE_DELETED, fault) < 0))
		return fault->code;
	r = state_retire(volume, id, state_fd);
	if (r < 0)
		return fault_set(fault, r, "move its state to \"" STATE_DIR "/" STATE_TRASH "\"");
	if (purge)
		purge->is_done = true;
	return 0;
}

/* Whoever makes a context, runs a job in it or changes a file there gives it limits. */
int context_check_own(struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int fd = state_open_workspace(volume, id, O_PATH, fault);
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	struct lifetime lifetime;
	struct usage usage;
	int r;

	if (fd < 0 || quota_store_read(volume, id, &usage, fault) < 0 || usage.limits.bytes >= 0)
		return 0;
	r = metadata_read(volume, id, fd, &file, NULL, fault);
	if (r != -ENOENT &&
	    (r < 0 || metadata_lifetime(file, id, &lifetime, fault) < 0 || lifetime.names_folder))
		return 0;
	fault_say(fault, -EINVAL, "\"%s/%s\" is not a context: no " CONTEXT_FILE " there names it",
		  volume->path, id);
	return fault_remedy(fault, "if it should go, remove it yourself");
}

int context_delete(struct volume *volume, const char *id, struct fault *fault)
{
	struct fault missing;
	bool exists;
	int r;

	if (context_check_id(id, fault) < 0 || state_check_root(volume, fault) < 0)
		return fault->code;
	r = state_open_workspace(volume, id, O_PATH, &missing);
	if (r < 0 && r != -ENOENT) {
		*fault = missing;
		return r;
	}
	exists = r >= 0 || storage_has(volume, volume->contexts_fd, id) != 0;
	fd_close(&r);
	if (exists && detach(volume, id, NULL, fault) < 0)
		return fault_wrap(fault, "delete context \"%s\"", id);
	r = state_empty_trash(volume, id, fault);
	if (r < 0)
		return fault_wrap(fault, "context \"%s\" is deleted, but some of its files remain", id);
	if (exists || r > 0)
		return 0;
	*fault = missing;
	return fault_remedy(fault, "see the contexts with: workfs context list");
}

int context_purge(struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault)
{
	if (state_check_root(volume, fault) < 0 || detach(volume, id, expiry, fault) < 0)
		return fault->code;
	if (expiry->is_done && state_empty_trash(volume, id, fault) < 0)
		return fault_wrap(fault, "it is deleted, but some of its files remain");
	return 0;
}
