#include "sched/sandbox/limit-entry.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#include "base/io.h"
#include "sched/sandbox/channel.h"

#define JAVA_INITIAL_HEAP_SHARE 64 /* of the machine's memory */

struct limit_order {
	enum order_kind kind;
	struct limit_entry entry;
};

int limit_entry_send(int channel_fd, const struct limit_entry *entry)
{
	struct limit_order order = { ORDER_LIMIT, *entry };

	return io_send(channel_fd, &order, sizeof(order), entry->cgroup_fds, entry->cgroup_count,
		       MSG_DONTWAIT);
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
	int fds[LIMIT_CGROUPS_MAX];
	int size = io_receive(channel_fd, &order, sizeof(order), fds, LIMIT_CGROUPS_MAX);
	size_t count = 0;

	if (size <= 0)
		return -EPIPE;
	while (count < LIMIT_CGROUPS_MAX && fds[count] >= 0)
		count++;
	if (size != sizeof(order) || order.kind != ORDER_LIMIT || count != (size_t)order.entry.cgroup_count)
		return -EPROTO;
	*ret = order.entry;
	memcpy(ret->cgroup_fds, fds, count * sizeof(int));
	return make_room_for_java(ret->data_bytes);
}

int limit_entry_close(struct limit_entry *entry, struct fault *fault)
{
	while (entry->cgroup_count > 0)
		close(entry->cgroup_fds[--entry->cgroup_count]);
	return entry->failed_code ? fault_set(fault, entry->failed_code, "put it under its limits") : 0;
}
