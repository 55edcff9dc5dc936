/* Reads /proc/PID/net/tcp and its like, for kernels that have no sock_diag. That is slower. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* The address of an IPv6 socket is its IPv4 one, INADDR_ANY for "::", and otherwise INADDR_NONE. */
struct socket_row {
	struct sockaddr_in local, remote;
	unsigned state;
	uint32_t inode;
};

/*
 * Calls visit with each socket of the protocol, IPv4's and then IPv6's, in the network of the process whose
 * folder this is. TCP's listeners come first in each. If visit returns false, the rest of that family is
 * skipped.
 */
int socket_table_read(int process_fd, int protocol, bool (*visit)(const struct socket_row *row, void *data),
		      void *data);

/* False if the line is no row. */
bool socket_row_parse(const char *line, struct socket_row *ret);
