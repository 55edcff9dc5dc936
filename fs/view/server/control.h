/*
 * How the daemon drives a view server. The server has a stream socket as descriptor 3. Each VIEW_REQUEST
 * frame (base/frame.h) is a JSON object with an "op", and gets one VIEW_REPLY or VIEW_FAULT (jsonx_fault)
 * with the same "id". Requests take effect in order, but "begin" and "end" hold up no other, and may be
 * answered late. Paths are jsonx_bytes. Descriptor 4, if there is one, is its meter (meter.h).
 *
 * Descriptors 5 and 6 are SOCK_SEQPACKET sockets for io_send_fd. A request with "descriptors": N comes after
 * so many were sent to 6. Descriptor 5 leads to the keeper (keeper.h), which has the jobs' view mounted in no
 * tree but its own. Each socket that is sent to the keeper gets a detached copy of that mount. Shutting down
 * descriptor 5's peer aborts that view.
 *
 * When the control socket closes, all jobs are aborted. The server then exits, unless it has mounts and was
 * told to "linger". It mounts and unmounts nothing in the host's tree.
 *
 * {"op": "start", "volume": PATH, "context": ID, "polling": BOOL, "routes": [ROUTE...],
 *  "sources": [{"name": NAME, "read_only": BOOL}...], "history": BOOL, "node": NAME, "now_us": N,
 *  "read_ahead": BOOL, "stage": {"dir": PATH, "room": PATH, "max_bytes": N, "node_max_bytes": N}}     -> {}
 *     Comes first. After a fault the server exits. polling: it may poll (polling.h). history: it records
 *     steps (gate/step.h), by the volume's clock, which now_us gives. Without the member it sends no
 *     "filling" either.
 *     read_ahead and stage count only on network storage. With a stage, jobs write behind. dir is an
 *     empty local folder for this server alone, on which it holds a flock. room is a file that all of the
 *     node's servers share: a lock on one of its bytes stands for a part of node_max_bytes.
 *     The server confines itself (confine.h). Of the volume it can reach the context, its state, the
 *     sources of these routes that exist, and "sources": folders in the volume's root, for later routes,
 *     which it makes if they are missing. A route to anywhere else gives EACCES.
 *     With "bind": true it serves nothing, and bind.h says what becomes of the requests.
 *
 * {"op": "open", "source": NAME, "uid": N, "gid": N, "routes": [ROUTE...], "rules": [RULE...]}    -> {}
 *     Starts the jobs' view, or if that runs, gives it these routes. Its files show as uid's and gid's.
 * source is the mount table's first column. Before the answer the keeper sends the view's root, or the error
 * that kept it from being mounted. With a descriptor, that is the connection, and the keeper is left out.
 *
 * {"op": "mount", "mount": N, "read_only": BOOL, "uid": N, "gid": N, "routes": [...], "rules": [...]} -> {}
 *     Serves a further connection, which is the descriptor.
 * {"op": "mount", "mount": N, "shares": MOUNT_ID, "uid": N, "gid": N}                       -> {}
 *     A copy of the jobs' view is in the host's tree. From now on that view is as fresh as a mount must be.
 * {"op": "hold", "mount": N}                                                                -> {}
 *     Keeps the descriptor, if there is one, open for as long as the mount lasts, in place of the last.
 * {"op": "unmount", "mount": N}                                                             -> {}
 *     Ends it. A VIEW_EVENT frame, {"unmounted": N}, says when that is done, and also when someone else has
 *     unmounted it and its files are closed. Any request for a mount that has ended gives ENOENT.
 *
 * {"op": "linger"}                                                                          -> {}
 *     The descriptors are a bound SOCK_SEQPACKET socket, and the peer of descriptor 5. A connection to the
 *     first takes the place of descriptor 6, and sends a new control socket.
 * {"op": "resume", "protocol": VIEW_PROTOCOL}                                               -> {}
 *     The first request on that. Its descriptor is a new meter. The peer of descriptor 5 is sent back.
 *
 * {"op": "swept"}                                                                           -> {}
 *     Follows the event {"filling": N}, unless N is 0: all contexts' histories have made way for N bytes.
 *
 * {"op": "routes", "mount": N, "routes": [ROUTE...]}                                        -> {}
 *     Replaces all routes of a mount's view, or without "mount" of the jobs'. The view's root holds the
 *     context's folder and what routes add.
 * {"op": "rules", "mount": N, "rules": [RULE...]}                                           -> {}
 *     Likewise the file rules (rules.h) of those who are no job. They hold for open files and cached data
 * too.
 *
 * {"op": "begin", "job": ID, "call": "read" | "write" | "edit", "pid": N, "alone": BOOL,
 *  "watches": {PATH: LABEL}, "rules": [RULE...], "max_added_bytes": N, "step": LABEL}        -> {"thread": N}
 *     Once answered, the jobs' view shows every change closed before it was sent, and logs the changes of
 * this actor (actor.h). With "call" it is a file call, and pid its thread. For a job that has begun, it only
 *     catches up again and takes the watches.
 *     step: what it changes is recorded under this label (gate/step.h). Without one, nothing more is.
 *     alone: nobody has written to the context since the last "begin", except through this view, so all
 *     caches stay. Not so for read-only routes, or .context.json, .scratch and .home themselves.
 *     With "special": true, its rules never become the view's. With "aside": true, it promises what actor.h's
 * is_aside says. Without rules it has those of the view. A change that would make its net growth pass
 * max_added_bytes fails with EDQUOT; 0 is no cap. That thread of the server lives for as long as the job may
 * change files.
 * {"op": "attach", "job": ID, "pid": N}                                                     -> {}
 *     Names the job's process 1, or a process that takes the place of a call's thread.
 * {"op": "end", "job": ID}           -> {"changes": {...}, "history": {...}, "touched": {LABEL: true}}
 *     Sent when the job's processes are gone, and answered when what they wrote is closed on the volume.
 *     "touched" has the optional watches (path-watch.h) that it changed, and is absent if that is not known.
 *     If the job wrote behind, "send_us" is how long the answer waited for that. If some of it failed,
 *     there is "unsent": {"count": N, "paths": [PATH...], "error": TEXT}, with at most 100 paths, as
 *     "changes" has them.
 *     With a cap there is also "added_bytes": N, and "cap_refused": true if it refused a change.
 *     "room_errno": N says that the quota refused one, or that the volume was full.
 * {"op": "abort", "job": ID}                                                                -> {}
 *     In place of "end", for a job that hangs or must stop writing. Its changes are refused from now on, and
 *     its requests that hang get EIO, so that its processes can die.
 *
 * A ROUTE has a "path", relative to the view's root, and a "kind"; route.h has them all. Two are:
 *     {"path": "demo/.context.json", "kind": "read_only"}
 *     {"path": "demo/.scratch/a/b", "kind": "mount_point", "from": "demo/.scratch"}
 *         Each folder of path below "from" is an empty read-only one that no listing shows.
 */
#pragma once

#include <stdbool.h>

/* A server outlives its daemon. Raise this when a newer daemon could not drive an older server. */
#define VIEW_PROTOCOL 1

#define VIEW_CONTROL_FD 3
#define VIEW_KEEPER_FD 5
#define VIEW_DESCRIPTORS_FD 6
#define VIEW_FRAME_LIMIT (64 * 1024 * 1024)

enum {
	VIEW_REQUEST = 'Q',
	VIEW_REPLY = 'R',
	VIEW_FAULT = 'F',
	VIEW_EVENT = 'E',
};

/* The server's side. Answers requests until no daemon is to come, or the server can't go on. */
void control_serve(void);

/* Reports the last usage, from any thread, before the exit. Waits only briefly. True: serving failed. */
bool control_finish(void);
