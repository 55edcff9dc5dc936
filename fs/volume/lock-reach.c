#include "fs/volume/lock-reach.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/verdict.h"

#define TABLE_PATH "/proc/self/mountinfo"
#define TABLE_SIZE_MAX (64 << 20)
#define SINGLE_NODE "set \"single_node\": true in workfs.json if no other node uses this volume"

/* Lists are separated by commas, and options are spelled as the kernel prints them. */
#define LOCAL_TYPES "ext2,ext3,ext4,xfs,btrfs,f2fs,zfs,tmpfs,ramfs,overlay"
#define FORWARDING_TYPES "nfs,nfs4,ceph,fuse.ceph-fuse,cifs,smb3,fuse.workfs"

static const struct local_option {
	const char *types, *option, *change;
} local_options[] = {
	{ "nfs,nfs4", "nolock", "without it" },
	{ "nfs,nfs4", "local_lock=all", "with local_lock=none" },
	{ "nfs,nfs4", "local_lock=flock", "with local_lock=none" },
	{ "nfs,nfs4", "local_lock=posix", "with local_lock=none" },
	{ "cifs,smb3", "nobrl", "without it" },
	{ "9p", "noextend", "with version=9p2000.L" },
	{ "9p", "version=9p2000.u", "with version=9p2000.L" },
	{ "gfs2,ocfs2", "localflocks", "without it" },
};

static bool list_has(const char *list, const char *word)
{
	size_t size = strlen(word);

	for (;; list++) {
		const char *end = strchrnul(list, ',');

		if ((size_t)(end - list) == size && memcmp(list, word, size) == 0)
			return true;
		if (!*end)
			return false;
		list = end;
	}
}

/* A line is "ID ... - TYPE SOURCE OPTIONS". Spaces within a field are escaped, and SOURCE may be empty. */
static bool table_find(char *table, uint64_t mount_id, const char **ret_type, const char **ret_options)
{
	char start[24], *line;
	size_t size = (size_t)snprintf(start, sizeof(start), "%ju ", (uintmax_t)mount_id);

	while ((line = strsep(&table, "\n"))) {
		char *rest = strncmp(line, start, size) == 0 ? strstr(line, " - ") : NULL;

		if (!rest)
			continue;
		rest += strlen(" - ");
		*ret_type = strsep(&rest, " ");
		strsep(&rest, " ");
		*ret_options = rest;
		return rest != NULL;
	}
	return false;
}

static int doubt(bool is_single_node, struct fault *fault)
{
	if (is_single_node)
		return verdict_say(fault, VERDICT_PASSED, "single_node is set, so locks may stay here");
	fault_remedy(fault, "try it with: workfs doctor --second-mount DIR; or " SINGLE_NODE);
	return VERDICT_WARNING;
}

int lock_reach_judge(char *table, uint64_t mount_id, bool is_single_node, struct fault *fault)
{
	const char *type, *options;

	if (!table_find(table, mount_id, &type, &options)) {
		verdict_say(fault, VERDICT_WARNING, "the mount is not in " TABLE_PATH);
		return doubt(is_single_node, fault);
	}
	for (size_t i = 0; i < COUNT_OF(local_options); i++) {
		const struct local_option *local = &local_options[i];

		if (!list_has(local->types, type) || !list_has(options, local->option))
			continue;
		if (is_single_node)
			return verdict_say(fault, VERDICT_PASSED, "%s with %s, which single_node allows",
					   type, local->option);
		fault_say(fault, -ENOLCK,
			  "the %s mount option %s keeps locks on this machine, so two nodes could write at "
			  "once",
			  type, local->option);
		return fault_remedy(fault, "mount it %s, or " SINGLE_NODE, local->change);
	}
	if (list_has(LOCAL_TYPES, type))
		return verdict_say(fault, VERDICT_PASSED, "%s is local to this machine", type);
	if (list_has(FORWARDING_TYPES, type))
		return verdict_say(fault, VERDICT_PASSED, "%s, with no option that keeps locks local", type);
	verdict_say(fault, VERDICT_WARNING, "%.100s is not known to pass locks on to other mounts", type);
	return doubt(is_single_node, fault);
}

int lock_reach_check(const char *path, bool is_single_node, struct fault *fault)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(close) int table_fd = -1;
	AUTO(free) char *table = NULL;
	struct statx status;
	size_t size;
	int r;

	if (fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", path);
	r = errno_result(statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status));
	if (r >= 0 && !(status.stx_mask & STATX_MNT_ID))
		r = -EOPNOTSUPP;
	if (r >= 0)
		r = table_fd = errno_result(open(TABLE_PATH, O_RDONLY | O_CLOEXEC));
	if (r >= 0)
		r = io_read_all(table_fd, TABLE_SIZE_MAX, &table, &size);
	if (r >= 0)
		return lock_reach_judge(table, status.stx_mnt_id, is_single_node, fault);
	fault_set(fault, r, "find the mount in " TABLE_PATH);
	return doubt(is_single_node, fault);
}
