/*
 * The protocol on the daemon's Unix socket, in frames (base/frame.h). It is
 * private to one version of workfs. A connection carries one call:
 *
 *     {"version": WORKFS_VERSION, "volume": PATH, "config": PATH, "op": NAME, "params": {...}}
 *
 * and ends with WIRE_RESULT, WIRE_FAULT or WIRE_RETRY. api/calls/operations.c has the
 * operations. Paths, scripts and arguments are jsonx_bytes. An empty "config" matches any daemon's.
 */
#pragma once

#define WIRE_SOCKET "socket"         /* in the runtime folder */
#define WIRE_LOG "daemon.log"        /* likewise: the standard error of a daemon that workfs started */
#define WIRE_REQUEST_LIMIT (8 << 20) /* any frame from the client */
#define WIRE_REPLY_LIMIT (1 << 30)
#define WIRE_STDIN_CHUNK 65536

enum {
	/* From the client. */
	WIRE_REQUEST = 'Q',
	WIRE_STDIN = 'I',  /* one for each WIRE_STDIN_READY; an empty one ends the input */
	WIRE_CANCEL = 'C', /* cancels the job of job.run; its result still follows */

	/* From the daemon. */
	WIRE_ACCEPTED = 'A', /* the job's id, as bare text, once its receipt is durable */
	WIRE_STDIN_READY = 'W',
	WIRE_STDOUT = 'O',
	WIRE_STDERR = 'E',
	WIRE_PROGRESS = 'P', /* JSON: {"step", "done", "total"} */
	WIRE_RESULT = 'R',   /* JSON */
	WIRE_FAULT = 'F',    /* jsonx_fault */
	WIRE_RETRY = 'T',    /* this daemon is leaving and did nothing: send the call to the next one */
};

/*
 * workfsd --volume PATH --config PATH --runtime PATH [--on-demand], with absolute, resolved paths.
 * "workfs serve" passes on its --listen, --tls-cert and --tls-key.
 *
 * --on-demand: it exits when long idle, and has a pipe as descriptor 3, to which it writes one frame:
 * WIRE_RESULT once it listens, WIRE_RETRY if another daemon has the runtime folder, or WIRE_FAULT.
 * --guest, with it: it is workfs bench's, so it expires no context, and stays until it is stopped.
 */
#define WIRE_READY_FD 3
