/*
 * File locks: the kernel's requests, and those who wait. One thread serves all waiters, while there are any.
 *
 * Thread-safe. Its mutex comes before tree_lock, so callers hold no lock, except for locks_had_records.
 */
#pragma once

#include "fs/view/inodes/request.h"

void op_lock_register(struct fuse_lowlevel_ops *ops);

/* False if nobody has ever asked this view for a record lock on the handle's file. */
bool locks_had_records(const struct handle *handle);

/* A process has closed one of its descriptors. */
void locks_close(struct view *view, const struct handle *handle, uint64_t owner);

/* The last descriptor is closed, and the handle is about to go. */
void locks_release(struct view *view, const struct handle *handle);

/* Fails those who wait through this view, and returns once they have their answers. Not for use in a request.
 */
void locks_end_waits(struct view *view);
