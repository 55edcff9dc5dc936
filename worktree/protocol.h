/*
 * Between helper.c and the git helper's server.
 *
 * A call is one byte on the control socket, with two sockets attached. On the first, the call's process reads
 * a request frame, and writes progress frames and then a result or a fault. The server keeps the second: it
 * kills the process when the caller shuts that down, and writes one int to it when the process is gone:
 * its wait status, or a negative errno if it could not be started.
 */
#pragma once

#include <sys/socket.h>

enum {
	CALL_DATA,
	CALL_LIFE,
	CALL_SOCKETS
};
enum {
	CALL_REQUEST = 'Q',
	CALL_PROGRESS = 'P',
	CALL_RESULT = 'R',
	CALL_FAULT = 'F'
};

#define CALL_REQUEST_MAX ((size_t)1 << 20)
#define CALL_REPLY_MAX ((size_t)64 << 20)
