/*
 * How the daemon drives a view server. The server has a stream socket as
 * descriptor 3. Each VIEW_REQUEST frame (base/frame.h) is a JSON object with an
 * "op", and gets one VIEW_REPLY or VIEW_FAULT (jsonx_fault), in order. When the
 * socket closes the server unmounts and exits. Paths are jsonx_bytes.
 * Descriptor 4, if there is one, is its meter (meter.h).
 *
 * With a SOCK_SEQPACKET socket as descriptor 5, the view is mounted in no tree but its keeper's (keeper.h),
 * writable, and "mount" is only where its users see it. Descriptors cross that socket by io_send_fd. Before
 * "start" is answered the view's root comes, or the error that kept it from being mounted. Then each socket
 * that is sent to the keeper gets a detached copy of the mount. Closing descriptor 5's peer aborts the view.
 *
 * {"op": "start", "volume": PATH, "context": ID, "mount": PATH, "source": NAME, "uid": N, "gid": N,
 *  "read_only": BOOL, "for_jobs": BOOL, "polling": BOOL, "routes": [ROUTE...], "rules": [RULE...],
 *  "sources": [{"name": NAME, "read_only": BOOL}...]}                                       -> {}
 *     Comes first, and is answered once the view is mounted. After a fault the server exits. Files
 *     show as uid's and gid's. source is the mount table's first column. for_jobs: only jobs use this
 *     mount, each between "begin" and "end". polling: it may poll (polling.h).
 *     The server then confines itself (confine.h). Of the volume it can reach the context, its state, the
 *     sources of these routes that exist, and "sources": folders in the volume's root, for later routes,
 *     which it makes if they are missing. A route to anywhere else gives EACCES.
 *     With "bind": true it mounts nothing, and bind.h says what becomes of the requests.
 *
 * {"op": "routes", "routes": [ROUTE...]}                                                    -> {}
 *     Replaces all routes. The view's root holds the context's folder and what routes add.
 *
 * {"op": "rules", "rules": [RULE...]}                                                       -> {}
 *     Replaces all file rules (rules.h). Once answered, they hold for open files and cached data too.
 *
 * {"op": "begin", "job": ID, "alone": BOOL, "watches": {PATH: LABEL}, "rules": [RULE...],
 *  "max_added_bytes": N}                                                                    -> {}
 *     Once answered, the view shows every change closed before it was sent, and logs changes for the job.
 *     alone: nobody has written to the context since the last "begin", except through this view, so all
 *     caches stay. Not so for read-only routes, or .context.json, .scratch and .home themselves.
 *     rules, if given, replace the view's. A change that would make the view's net growth since now pass
 *     max_added_bytes fails with EDQUOT; 0 is no cap.
 *
 * {"op": "end", "job": ID}                            -> {"changes": {...}, "touched": {LABEL: true}}
 *     Sent when the job's processes are gone, and answered when what they wrote is closed on the volume.
 *     "touched" has the optional watches (path-watch.h) that it changed, and is absent if that is not known.
 *     With a cap there is also "added_bytes": N, and "cap_refused": true if it refused a change.
 *
 * A ROUTE has a "path", relative to the view's root, and a "kind"; route.h has them all. Two are:
 *     {"path": "demo/.context.json", "kind": "read_only"}
 *     {"path": "demo/.scratch/a/b", "kind": "mount_point", "from": "demo/.scratch"}
 *         Each folder of path below "from" is an empty read-only one that no listing shows.
 */
#pragma once

#include <stdbool.h>

#define VIEW_CONTROL_FD 3
#define VIEW_KEEPER_FD 5
/* The exit status of a server that could not remove its mount. */
#define VIEW_EXIT_MOUNTED 2
#define VIEW_FRAME_LIMIT (64 * 1024 * 1024)

enum {
	VIEW_REQUEST = 'Q',
	VIEW_REPLY = 'R',
	VIEW_FAULT = 'F',
};

/* The server's side. Answers requests on fd until it closes, or the server can't go on. */
void control_serve(int fd);

/* Reports the last usage, from any thread, before the exit. Waits only briefly. True: serving failed. */
bool control_finish(void);
