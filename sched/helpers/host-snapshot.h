/*
 * Notes the state of everything on the host that decides what a sandbox shows and masks, so that a later
 * look can tell whether one built in between is still what would be built now.
 *
 * Both block on the host's folders, though never on the volume. One thread at a time.
 */
#pragma once

#include "sched/core/node.h"

struct host_snapshot;

/*
 * -EAGAIN: something changed so recently that another change might leave the same times.
 * -E2BIG: it would take too many paths to tell. -ENOTSUP: a pattern has a form that is not followed.
 */
int host_snapshot_new(const struct node *node, const struct masks *masks, struct host_snapshot **ret);
void host_snapshot_free(struct host_snapshot *snapshot);
DEFINE_AUTO(host_snapshot, host_snapshot_free)

bool host_snapshot_is_current(struct host_snapshot *snapshot);

/* Reads a mount table of /proc from its start. *ret is malloc'd. */
int mount_table_read(int fd, char **ret);
