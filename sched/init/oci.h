/*
 * The isolation modes "container" and "gvisor". The daemon starts workfs-oci as it would workfs-init, so that
 * is process 1 of the PID namespace that the daemon watches, and the runtime and the job end with it.
 *
 * workfs-oci builds the job's tree by the usual steps, makes it the root of a bundle, and has the runtime
 * start workfs-init in that. Standard input is the one descriptor that every runtime passes on, so it is a
 * socket between the two, the link. Over it go the settings, the job's pipes, the daemon's channel and the
 * limits, and back comes SANDBOX_READY. From then on workfs-init talks to the daemon
 * itself.
 */
#pragma once

#include "sched/sandbox/channel.h"

#define OCI_INIT_PATH "/.workfs-init" /* in the job's tree */
#define OCI_STATX_PATH "/.workfs-statx.so"
#define OCI_INIT_ARGUMENT "--in-bundle"
#define OCI_LINK_FD (CHANNEL_FD + 1) /* in workfs-init, which holds it until it exits */

/* workfs-oci's main. Expects what init_main does. */
int oci_main(void);

/* Moves to a new user namespace, in which the caller's user and group, so far from_id, are to_id. Leaves it
 * undumpable. */
int oci_change_id(unsigned from_id, unsigned to_id, struct fault *fault);

/* workfs-init's: puts the link, and the descriptors that come over it, in their places. Until the
 * channel has come, CHANNEL_FD is the link too. */
int oci_take_descriptors(void);

/* workfs-init's, too: empties the environment, except for what mends an old gVisor. */
int oci_reset_environment(void);
