#include "fs/context/ownership.h"

#include <fcntl.h>

#include "base/table.h"
#include "base/tree.h"
#include "fs/context/usage-scan.h"

struct gift {
	uid_t uid;
	gid_t gid;
	uint64_t mount_id;
	struct table names_seen; /* a file map, of those that have several */
};

int ownership_check(int fd, uid_t uid, struct fault *fault)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return fault_set(fault, -errno, "find the volume's owner");
	if (status.st_uid == uid || (status.st_uid == 0 && geteuid() == 0))
		return 0;
	fault_say(fault, -EPERM,
		  "the volume's files belong to user %u, and without FUSE jobs of user %u can't own them",
		  status.st_uid, uid);
	if (status.st_uid == 0)
		return fault_remedy(fault, "run the daemon as root, or chown the volume to user %u", uid);
	return fault_remedy(fault, "run the daemon as user %u", status.st_uid);
}

/* 1 at a file's last name. One with a name outside, as a local git clone of a base makes, never gets there.
 */
static int count_name(struct gift *gift, const struct statx *status)
{
	unsigned *seen = file_map_add(&gift->names_seen, statx_dev(status), status->stx_ino);

	return seen ? ++*seen == status->stx_nlink : -ENOMEM;
}

/* A folder's group counts too: process 1 has power only over what has both of the job's ids. */
static int give(void *data, int dir_fd, const char *name, const struct statx *status)
{
	struct gift *gift = data;
	bool is_owned = status->stx_uid == gift->uid;

	if (status->stx_mnt_id != gift->mount_id ||
	    (is_owned && (!S_ISDIR(status->stx_mode) || status->stx_gid == gift->gid)))
		return 0;
	if (!S_ISDIR(status->stx_mode) && status->stx_nlink > 1) {
		int r = count_name(gift, status);

		if (r <= 0)
			return r;
	}
	if (fchownat(dir_fd, name, gift->uid, gift->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 ||
	    is_owned)
		return 0;
	return errno_result(-1);
}

static int give_folder(struct gift *gift, int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0)
		return errno_result(-1);
	gift->mount_id = status.stx_mnt_id;
	return give(gift, fd, "", &status);
}

static int explain(int code, const struct gift *gift, struct fault *fault)
{
	if (code >= 0)
		return 0;
	fault_set(fault, code, "give the context's files to the job's user, %u:%u", gift->uid, gift->gid);
	return fault_remedy(fault,
			    "without FUSE, root needs CAP_CHOWN, CAP_DAC_OVERRIDE and storage that allows "
			    "chown; or run the daemon as an ordinary user who owns the volume");
}

int ownership_give_folder(int fd, uid_t uid, gid_t gid, struct fault *fault)
{
	struct gift gift = { .uid = uid, .gid = gid };

	return geteuid() == 0 ? explain(give_folder(&gift, fd), &gift, fault) : 0;
}

int ownership_give(const struct context *context, uid_t uid, gid_t gid, struct fault *fault)
{
	struct gift gift = { .uid = uid, .gid = gid };
	int r;

	if (geteuid() != 0)
		return 0;
	r = give_folder(&gift, context->fd) ?: usage_scan_walk(context, give, &gift);
	file_map_clear(&gift.names_seen);
	/* A job that keeps moving its folders must not keep a parallel one from starting. */
	return r == -ESTALE ? 0 : explain(r, &gift, fault);
}
