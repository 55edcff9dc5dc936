#include "sched/loopback/owner.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "sched/loopback/socket-table.h"

#define LOOPBACK_INDEX 1
#define OWNER_SHARED (-2)
#define SEARCHES_MAX 3 /* a descriptor that is being moved, as by dup2, can slip past one */

struct search {
	struct owner_query *queries;
	size_t count;
	int job, protocol; /* which it is at */
	long socket_mount; /* the id of the kernel's mount of sockets */
};

static int diag_send(int fd, const struct inet_diag_req_v2 *request, int flags)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 request;
	} message = { { sizeof(message), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | flags, 0, 0 }, *request };

	return send(fd, &message, sizeof(message), 0) < 0 ? -errno : 0;
}

/* Returns 1 while more of the dump is to come. */
static int listeners_read(int diag_fd, uint8_t ports[PORT_SET_SIZE])
{
	_Alignas(struct nlmsghdr) char buffer[32768];
	struct nlmsghdr *header = (struct nlmsghdr *)buffer;
	ssize_t size = recv(diag_fd, buffer, sizeof(buffer), 0);

	if (size < 0)
		return -errno;
	for (; NLMSG_OK(header, size); header = NLMSG_NEXT(header, size)) {
		const struct inet_diag_msg *socket = NLMSG_DATA(header);
		unsigned port;

		/* Either begins with 0 or a negative errno. */
		if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR)
			return *(const int *)NLMSG_DATA(header);
		port = ntohs(socket->id.idiag_sport);
		ports[port / 8] |= 1U << port % 8;
	}
	return 1;
}

static int listeners_dump(int diag_fd, int family, int protocol, uint8_t ports[PORT_SET_SIZE])
{
	struct inet_diag_req_v2 request = { .sdiag_family = family,
					    .sdiag_protocol = protocol,
					    .idiag_states = 1U << TCP_LISTEN };
	int r = diag_send(diag_fd, &request, NLM_F_DUMP) ?: 1;

	while (r > 0)
		r = listeners_read(diag_fd, ports);
	return r;
}

/* In place of a connection that is gone, sock_diag gives whatever listens on that port. */
static bool state_fits(const struct owner_query *query, unsigned state)
{
	return state != TCP_LISTEN && (state != TCP_SYN_SENT || query->is_connecting);
}

/* 0 if the socket is gone, or no process has it any more. */
static uint32_t inode_find(int diag_fd, const struct owner_query *query)
{
	/* For UDP the kernel takes the two ends the other way round. */
	bool is_tcp = query->protocol == IPPROTO_TCP;
	const struct sockaddr_in *from = is_tcp ? &query->client : &query->server;
	const struct sockaddr_in *to = is_tcp ? &query->server : &query->client;
	struct inet_diag_req_v2 request = {
		.sdiag_family = AF_INET,
		.sdiag_protocol = query->protocol,
		.id = { from->sin_port,
			to->sin_port,
			{ from->sin_addr.s_addr },
			{ to->sin_addr.s_addr },
			LOOPBACK_INDEX,
			{ INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } },
	};
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg socket;
	} reply;

	if (diag_send(diag_fd, &request, 0) < 0 || recv(diag_fd, &reply, sizeof(reply), 0) != sizeof(reply) ||
	    reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
		return 0;
	return state_fits(query, reply.socket.idiag_state) ? reply.socket.idiag_inode : 0;
}

static void search_note(const struct search *search, unsigned long inode)
{
	for (struct owner_query *query = search->queries; query < search->queries + search->count; query++) {
		if (inode == 0 || query->inode != inode || query->owner == search->job)
			continue;
		query->owner = query->owner == OWNER_UNKNOWN ? search->job : OWNER_SHARED;
	}
}

/* Both return 0 for what is no socket. */
static unsigned long link_read(int dir_fd, const char *name)
{
	static const char prefix[] = "socket:[";
	char text[40] = "";

	if (readlinkat(dir_fd, name, text, sizeof(text) - 1) < 0 ||
	    strncmp(text, prefix, strlen(prefix)) != 0)
		return 0;
	return strtoul(text + strlen(prefix), NULL, 10);
}

static unsigned long info_read(int dir_fd, const char *name, long *ret_mount)
{
	AUTO(close) int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
	const char *mount, *inode;
	char text[256] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		return 0;
	mount = strstr(text, "\nmnt_id:");
	inode = strstr(text, "\nino:");
	if (!mount || !inode)
		return 0;
	*ret_mount = strtol(strchr(mount, ':') + 1, NULL, 10);
	return strtoul(strchr(inode, ':') + 1, NULL, 10);
}

/* If a process is not dumpable, only root may list its "fd". Linux 5.14 lets its namespace's owner list
 * "fdinfo". */
static void search_process(const struct search *search, int proc_fd, const char *pid)
{
	AUTO(close) int fd = openat(proc_fd, pid, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(closedir) DIR *links = fd < 0 ? NULL : dir_open_beneath(fd, "fd");
	AUTO(closedir) DIR *infos = fd < 0 || links ? NULL : dir_open_beneath(fd, "fdinfo");
	struct dirent *entry;

	while (links && dir_next(links, &entry) > 0)
		search_note(search, link_read(dirfd(links), entry->d_name));
	while (infos && dir_next(infos, &entry) > 0) {
		long mount = -1;
		unsigned long inode = info_read(dirfd(infos), entry->d_name, &mount);

		if (mount == search->socket_mount)
			search_note(search, inode);
	}
}

static void search_job(const struct search *search, int job_fd)
{
	AUTO(closedir)
	DIR *proc = dir_adopt(errno_result(openat(job_fd, "root/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC)));

	for (struct dirent *entry; proc && dir_next(proc, &entry) > 0;)
		if (isdigit((unsigned char)entry->d_name[0]))
			search_process(search, dirfd(proc), entry->d_name);
}

/* A UDP socket need not be connected, nor bound to one address. */
static bool row_is_client(const struct socket_row *row, const struct owner_query *query)
{
	if (query->protocol == IPPROTO_UDP && row->remote.sin_port == 0)
		return row->local.sin_port == query->client.sin_port &&
		       (row->local.sin_addr.s_addr == INADDR_ANY || ends_equal(&row->local, &query->client));
	return ends_equal(&row->local, &query->client) && ends_equal(&row->remote, &query->server);
}

static bool query_lacks_inode(const struct owner_query *query, int protocol)
{
	return query->protocol == protocol && query->owner == OWNER_UNKNOWN && query->inode == 0;
}

static bool row_note(const struct socket_row *row, void *data)
{
	const struct search *search = data;

	for (struct owner_query *query = search->queries; query < search->queries + search->count; query++)
		if (query_lacks_inode(query, search->protocol) && row_is_client(row, query) &&
		    state_fits(query, row->state))
			query->inode = row->inode;
	return true;
}

/* The answer of a kernel that lacks a module is the same as for a socket that is gone. */
static void inodes_read(struct search *search, int protocol, const int *job_fds, size_t job_count)
{
	bool is_needed = false;

	search->protocol = protocol;
	for (size_t i = 0; i < search->count; i++)
		is_needed |= query_lacks_inode(&search->queries[i], protocol);
	for (size_t i = 0; i < job_count && is_needed; i++)
		is_needed = socket_table_read(job_fds[i], protocol, row_note, search) < 0;
}

/* Returns whether any is worth a search. */
static bool inodes_find(struct search *search, int diag_fd, const int *job_fds, size_t job_count)
{
	struct owner_query *end = search->queries + search->count;
	bool has_any = false;

	for (struct owner_query *query = search->queries; query < end; query++)
		query->inode = query->owner == OWNER_UNKNOWN && diag_fd >= 0 ? inode_find(diag_fd, query) : 0;
	inodes_read(search, IPPROTO_TCP, job_fds, job_count);
	inodes_read(search, IPPROTO_UDP, job_fds, job_count);
	for (const struct owner_query *query = search->queries; query < end; query++)
		has_any |= query->inode != 0;
	return has_any;
}

void owners_find(const struct netns *netns, const int *job_fds, size_t job_count, struct owner_query *queries,
		 size_t count)
{
	AUTO(close) int diag_fd = netns_socket(netns, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
	struct search search = { .queries = queries, .count = count, .socket_mount = -2 };
	char path[48];

	for (size_t i = 0; i < count; i++)
		queries[i].owner = OWNER_UNKNOWN;
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", netns->route_fd);
	info_read(AT_FDCWD, path, &search.socket_mount);
	for (int round = 0; round < SEARCHES_MAX && inodes_find(&search, diag_fd, job_fds, job_count);
	     round++)
		for (search.job = 0; search.job < (int)job_count; search.job++)
			search_job(&search, job_fds[search.job]);
	for (size_t i = 0; i < count; i++)
		if (queries[i].owner == OWNER_SHARED)
			queries[i].owner = OWNER_UNKNOWN;
}

static bool listener_note(const struct socket_row *row, void *data)
{
	unsigned port = ntohs(row->local.sin_port);
	uint8_t *ports = data;

	if (row->state == TCP_LISTEN)
		ports[port / 8] |= 1U << port % 8;
	return row->state == TCP_LISTEN;
}

int listeners_find(const struct netns *netns, int job_fd, uint8_t ports[PORT_SET_SIZE])
{
	AUTO(close) int diag_fd = netns_socket(netns, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);

	if (diag_fd >= 0 && listeners_dump(diag_fd, AF_INET, IPPROTO_TCP, ports) == 0 &&
	    listeners_dump(diag_fd, AF_INET6, IPPROTO_TCP, ports) == 0)
		return 0;
	return socket_table_read(job_fd, IPPROTO_TCP, listener_note, ports);
}

int owners_probe_diag(const struct netns *netns)
{
	AUTO(close) int diag_fd = netns_socket(netns, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
	uint8_t ports[PORT_SET_SIZE] = { 0 };

	if (diag_fd < 0)
		return diag_fd;
	return listeners_dump(diag_fd, AF_INET, IPPROTO_TCP, ports)
		       ?: listeners_dump(diag_fd, AF_INET, IPPROTO_UDP, ports);
}
