#include "base/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Debian 12's headers stop at ABI 2. */
#define ACCESS_REFER (1ULL << 13)     /* ABI 2 */
#define ACCESS_TRUNCATE (1ULL << 14)  /* ABI 3 */
#define ACCESS_IOCTL_DEV (1ULL << 15) /* ABI 5 */
#define SCOPE_ABSTRACT_SOCKETS 1      /* ABI 6 */
#define SCOPE_SIGNALS 2               /* ABI 6 */

struct ruleset_attributes {
	uint64_t files, network, scoped;
};

#define ACCESS_WRITE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE | ACCESS_IOCTL_DEV)
#define ACCESS_OF_FILES (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | ACCESS_WRITE)
#define ACCESS_CHANGE                                                                                        \
	(ACCESS_WRITE | ACCESS_REFER | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |      \
	 LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |          \
	 LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM)

int landlock_abi(void)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0L, (long)LANDLOCK_CREATE_RULESET_VERSION);

	return abi < 0 ? 0 : (int)abi;
}

static int open_ruleset(struct landlock *ret, uint64_t scopes)
{
	int abi = landlock_abi();
	struct ruleset_attributes attributes = {
		.files = (ACCESS_REFER | (ACCESS_REFER - 1)) | (abi >= 3 ? ACCESS_TRUNCATE : 0) |
			 (abi >= 5 ? ACCESS_IOCTL_DEV : 0),
		.scoped = abi >= 6 ? scopes : 0,
	};

	*ret = (struct landlock){ .fd = -1, .handled = attributes.files };
	if (abi < 2)
		return -EOPNOTSUPP;
	/* An older kernel takes the longer structure as long as the rest is zero. */
	ret->fd = errno_result(syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0L));
	return ret->fd < 0 ? ret->fd : 0;
}

int landlock_open(struct landlock *ret)
{
	return open_ruleset(ret, SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS);
}

int landlock_open_sharing_sockets(struct landlock *ret)
{
	return open_ruleset(ret, SCOPE_SIGNALS);
}

static int add_rule(const struct landlock *landlock, int fd, uint64_t access)
{
	struct landlock_path_beneath_attr rule = { .allowed_access = access & landlock->handled,
						   .parent_fd = fd };

	return errno_result(
		syscall(SYS_landlock_add_rule, landlock->fd, (long)LANDLOCK_RULE_PATH_BENEATH, &rule, 0L));
}

int landlock_allow(const struct landlock *landlock, int dir_fd, const char *path, unsigned rights)
{
	AUTO(close) int fd = -1;
	uint64_t access = 0;
	int result;

	if (*path) {
		dir_fd = fd = errno_result(openat(dir_fd, path, O_PATH | O_CLOEXEC));
		if (fd < 0)
			return fd;
	}
	if (rights & LANDLOCK_READ)
		access |= LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
	if (rights & LANDLOCK_LIST)
		access |= LANDLOCK_ACCESS_FS_READ_DIR;
	if (rights & LANDLOCK_EXECUTE)
		access |= LANDLOCK_ACCESS_FS_EXECUTE;
	if (rights & LANDLOCK_WRITE)
		access |= ACCESS_WRITE;
	if (rights & LANDLOCK_CHANGE)
		access |= ACCESS_CHANGE;
	/* EINVAL: it is no folder. Asking first could cost a round trip to a file server. */
	result = add_rule(landlock, dir_fd, access);
	return result == -EINVAL ? add_rule(landlock, dir_fd, access & ACCESS_OF_FILES) : result;
}

int landlock_enforce(const struct landlock *landlock)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return -errno;
	return errno_result(syscall(SYS_landlock_restrict_self, landlock->fd, 0L));
}
