/*
 * Between helper.c and the git helper's server.
 *
 * A call is one byte on the control socket, with two sockets attached. On the first, the call's process reads
 * a request frame, and writes progress frames and then a result or a fault. The server keeps the second: it
 * kills the process when the caller shuts that down, and writes a call_news to it at each turn of
 * the process's life.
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

struct call_news {
	enum {
		CALL_STARTED, /* value is its pid */
		CALL_KILLED,
		CALL_ENDED, /* value is its wait status, or a negative errno if it could not be started */
	} kind;
	int value;
};

#define CALLS_MAX 256 /* further ones wait in the control socket */
#define CALL_REQUEST_MAX ((size_t)1 << 20)
#define CALL_REPLY_MAX ((size_t)160 << 20) /* a diff in which JSON escapes every byte */
