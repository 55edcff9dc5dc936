#include "sched/sandbox/netns.h"

#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "sched/sandbox/job-user.h"
#include "sched/sandbox/launch.h"
#include "sched/sandbox/remedy.h"

int netns_socket(const struct netns *netns, int domain, int type, int protocol)
{
	return launch_socket(netns, domain, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

static int raise_loopback(const struct netns *netns)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };

	return errno_result(ioctl(netns->route_fd, SIOCSIFFLAGS, &request));
}

int netns_open(struct netns *ret, struct fault *fault)
{
	struct netns netns = NETNS_CLOSED;
	const char *step = "create user and network namespaces";
	int result = launch_namespaces(&netns);

	if (result == 0) {
		step = "bring up the loopback interface";
		result = raise_loopback(&netns);
	}
	if (result == 0) {
		*ret = netns;
		return 0;
	}
	netns_close(&netns);
	fault_set(fault, result, "%s", step);
	if (result == -EINVAL)
		return fault_remedy(fault, "use a kernel built with CONFIG_USER_NS and CONFIG_NET_NS");
	return remedy_add(fault);
}

void netns_close(struct netns *netns)
{
	fd_close(&netns->user_fd);
	fd_close(&netns->net_fd);
	fd_close(&netns->route_fd);
}

static int write_process_file(pid_t pid, const char *name, const char *text, struct fault *fault)
{
	AUTO(close) int fd = -1;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0 && write(fd, text, strlen(text)) >= 0)
		return 0;
	fault_set(fault, -errno, "write \"%s\" to %s", text, path);
	return remedy_add(fault);
}

/* Each file takes one write, so after a failure the next call goes on from there. */
int netns_map_ids(struct netns *netns, pid_t pid, uid_t uid, gid_t gid, struct fault *fault)
{
	char users[32], groups[32];
	/* The kernel lets an ordinary user map a group only after giving up setgroups. */
	const char *const files[][2] = {
		{ "setgroups", geteuid() == 0 ? NULL : "deny" },
		{ "uid_map", users },
		{ "gid_map", groups },
	};

	snprintf(users, sizeof(users), "%d %u 1", JOB_USER_ID, uid);
	snprintf(groups, sizeof(groups), "%d %u 1", JOB_USER_ID, gid);
	for (; netns->maps_written < COUNT_OF(files); netns->maps_written++) {
		const char *const *file = files[netns->maps_written];

		if (file[1] && write_process_file(pid, file[0], file[1], fault) < 0)
			return fault->code;
	}
	return 0;
}
