#include "sched/sandbox/limit-entry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#include "sched/sandbox/channel.h"

#define JAVA_INITIAL_HEAP_SHARE 64 /* of the machine's memory */

struct limit_order {
	enum order_kind kind;
	struct limit_entry entry;
};

union fd_list {
	struct cmsghdr header;
	char space[CMSG_SPACE(LIMIT_CGROUPS_MAX * sizeof(int))];
};

int limit_entry_send(int channel_fd, const struct limit_entry *entry)
{
	struct limit_order order = { ORDER_LIMIT, *entry };
	struct iovec part = { &order, sizeof(order) };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	union fd_list control = { .space = { 0 } };
	size_t size = entry->cgroup_count * sizeof(int);

	if (size > 0) {
		control.header.cmsg_len = CMSG_LEN(size);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), entry->cgroup_fds, size);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(size);
	}
	return errno_result(sendmsg(channel_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

/* Java sizes its first heap by the machine, and won't start if that is above RLIMIT_DATA. */
static int make_room_for_java(int64_t data_bytes)
{
	struct sysinfo machine;
	char option[48];

	if (data_bytes == 0 || sysinfo(&machine) < 0 ||
	    (int64_t)machine.totalram * machine.mem_unit / JAVA_INITIAL_HEAP_SHARE < data_bytes / 4)
		return 0;
	snprintf(option, sizeof(option), "-XX:MaxRAM=%" PRId64, data_bytes);
	return errno_result(setenv("JAVA_TOOL_OPTIONS", option, 0));
}

int limit_entry_receive(int channel_fd, struct limit_entry *ret)
{
	struct limit_order order;
	struct iovec part = { &order, sizeof(order) };
	union fd_list control;
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t size = TEMP_FAILURE_RETRY(recv(channel_fd, &order.kind, sizeof(order.kind), MSG_PEEK));
	size_t fds_size;

	if (size != sizeof(order.kind) || order.kind != ORDER_LIMIT)
		return size > 0 ? 0 : -EPIPE;
	size = TEMP_FAILURE_RETRY(recvmsg(channel_fd, &message, MSG_CMSG_CLOEXEC));
	if (size != sizeof(order) || (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
		return -EPROTO;
	fds_size = CMSG_FIRSTHDR(&message) ? control.header.cmsg_len - CMSG_LEN(0) : 0;
	if (fds_size > sizeof(ret->cgroup_fds) || fds_size != order.entry.cgroup_count * sizeof(int))
		return -EPROTO;
	*ret = order.entry;
	memcpy(ret->cgroup_fds, CMSG_DATA(&control.header), fds_size);
	return make_room_for_java(ret->data_bytes);
}

int limit_entry_close(struct limit_entry *entry, struct fault *fault)
{
	while (entry->cgroup_count > 0)
		close(entry->cgroup_fds[--entry->cgroup_count]);
	return entry->failed_code ? fault_set(fault, entry->failed_code, "put it under its limits") : 0;
}
