/* The daemon's Unix socket: accepts the connections (connection.h) of its own user, and of root. */
#pragma once

#include "api/calls/operations.h"

struct listener {
	struct service *service;
	struct loop *loop;
	int runtime_fd; /* borrowed */
	int fd;         /* -1 once it has stopped listening */
	ino_t socket_ino;
	struct loop_watch watch;
	struct loop_timer pause_timer;
	struct list connections;
	size_t connection_count, connection_limit;
	int64_t last_busy_us;
};

/* Replaces the socket that a dead daemon left. The caller must have the runtime folder to itself. */
int listener_start(struct listener *listener, struct service *service, int runtime_fd, struct fault *fault);

/* Whether the runtime folder still has its socket. */
bool listener_has_socket(const struct listener *listener);

/* Removes the socket. Clients whose calls have not begun are told to send them to the next daemon. */
void listener_stop(struct listener *listener);

/* For how long it has had no connection. */
int64_t listener_idle_ms(const struct listener *listener);
