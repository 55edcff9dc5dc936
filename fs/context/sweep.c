/* Finishing what a crash interrupted: deletes, packing, and the temporary contexts of a killed process. */
#include <fcntl.h>

#include "base/path.h"
#include "fs/context/pack.h"
#include "fs/context/temp-context.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

static int sweep_state(struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	int r = fd < 0 ? fd : storage_has(volume, fd, STATE_DELETED);

	if (fd == -ENOENT || fd == -ESTALE || fd == -ENOTDIR)
		return 0;
	if (r == 0)
		return pack_sweep(volume, id, fd, fault);
	if (r > 0)
		r = state_retire(volume, id, fd);
	return r < 0 ? fault_set(fault, r, "sweep \"" STATE_DIR "/" STATE_CONTEXTS "/%s\"", id) : 0;
}

static int sweep_states(struct volume *volume, struct fault *fault)
{
	AUTO(closedir) DIR *dir = storage_list(volume, volume->contexts_fd);
	struct dirent *entry;
	struct fault problem;
	int r, failure = 0;

	if (!dir)
		return fault_set(fault, -errno, "open \"" STATE_DIR "/" STATE_CONTEXTS "\"");
	while ((r = dir_next(dir, &entry)) > 0) {
		if (sweep_state(volume, entry->d_name, &problem) < 0) {
			*fault = problem;
			failure = problem.code;
		}
	}
	return r < 0 ? fault_set(fault, r, "read \"" STATE_DIR "/" STATE_CONTEXTS "\"") : failure;
}

int volume_sweep(struct volume *volume, struct fault *fault)
{
	int r = sweep_states(volume, fault);

	if (temp_context_sweep(volume, fault) < 0)
		r = fault->code;
	return state_empty_trash(volume, NULL, fault) < 0 ? fault->code : r;
}
