/*
 * The gate's quota: what each change costs, and whether it fits. quota-reservation.h deals with the quota
 * store, and recount.h corrects it. Thread-safe. Its locks come after a name's: an inode's, then the
 * reservation's.
 */
#pragma once

#include <sys/statvfs.h>

#include "fs/view/gate/gate.h"
#include "fs/view/inodes/handle.h"

/* NULL: out of memory or threads. It serves all views that are copies of this one. */
struct quota *quota_new(struct view *view);

/* -EDQUOT if the change does not fit. Otherwise quota_leave follows, with the change's result. */
int quota_enter(struct quota *quota, struct change *change);
void quota_leave(struct quota *quota, struct change *change, int result);

/* A file counts while it is open, even without a name. The handle's descriptor is open in both. */
void quota_opened(struct quota *quota, struct handle *handle);
void quota_closed(struct quota *quota, struct handle *handle);

/* Counts the writable folders among these routes from now on. */
int quota_set_routes(struct quota *quota, const struct route *routes);

/* is_alone: nobody else has written since the last job began, so there is nothing to count again.
 * is_suspect: someone may have. */
void quota_begin_job(struct quota *quota, bool is_alone, bool is_suspect);

/* Something that counts was removed without passing the gate. */
void quota_doubt(struct quota *quota);

/* Gives the slice back, and brings the quota store up to date. A file call doesn't wait for .context.json. */
void quota_end_job(struct quota *quota, bool is_file_call);

/* Reports what has not been reported, before the process ends. Gives up on a volume that hangs. */
void quota_finish(struct quota *quota);

/* Narrows the volume's figures to the limits. */
void quota_statfs(struct quota *quota, struct statvfs *st);

/* What the context leaves unused, as far as this view knows. */
struct amount quota_history_room(struct quota *quota);
