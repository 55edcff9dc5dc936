#include "sched/loopback/socket-table.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

/* Each word of the address is printed as the processor reads it. */
static struct sockaddr_in end_parse(const char *address, const char *port)
{
	struct sockaddr_in end = { .sin_family = AF_INET, .sin_port = htons(strtoul(port, NULL, 16)) };
	size_t count = strlen(address) / 8;
	struct in6_addr words = { 0 };

	for (size_t i = 0; i < count; i++) {
		char word[9] = "";

		memcpy(word, address + i * 8, 8);
		words.s6_addr32[4 - count + i] = strtoul(word, NULL, 16);
	}
	end.sin_addr.s_addr = words.s6_addr32[3];
	if (count > 1 && !IN6_IS_ADDR_V4MAPPED(&words) && !IN6_IS_ADDR_UNSPECIFIED(&words))
		end.sin_addr.s_addr = INADDR_NONE;
	return end;
}

bool socket_row_parse(const char *line, struct socket_row *ret)
{
	char local[33], local_port[5], remote[33], remote_port[5], state[3], inode[21];

	if (sscanf(line, "%*s %32[0-9A-F]:%4s %32[0-9A-F]:%4s %2s %*s %*s %*s %*s %*s %20s", local,
		   local_port, remote, remote_port, state, inode) != 6)
		return false;
	*ret = (struct socket_row){ end_parse(local, local_port), end_parse(remote, remote_port),
				    strtoul(state, NULL, 16), strtoul(inode, NULL, 10) };
	return true;
}

static int table_read(int process_fd, const char *path, bool (*visit)(const struct socket_row *, void *),
		      void *data)
{
	AUTO(close) int fd = openat(process_fd, path, O_RDONLY | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	struct socket_row row;
	char line[512];

	if (!file)
		return -errno;
	fd_take(&fd);
	while (fgets(line, sizeof(line), file) && (!socket_row_parse(line, &row) || visit(&row, data)))
		continue;
	fclose(file);
	return 0;
}

int socket_table_read(int process_fd, int protocol, bool (*visit)(const struct socket_row *row, void *data),
		      void *data)
{
	bool is_tcp = protocol == IPPROTO_TCP;
	int r = table_read(process_fd, is_tcp ? "net/tcp" : "net/udp", visit, data);

	/* There may be no IPv6. */
	if (r == 0)
		table_read(process_fd, is_tcp ? "net/tcp6" : "net/udp6", visit, data);
	return r;
}
