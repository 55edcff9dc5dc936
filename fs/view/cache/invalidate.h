/*
 * Tells the kernel to let go of what it has cached. Each call can wait for requests, so the caller holds no
 * lock that they need. The first error is returned, after trying the rest.
 */
#pragma once

#include "base/buffer.h"
#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"

/* An inode's attributes and, if asked, its data, target or listing. */
int invalidate_inode(struct view *view, struct inode *inode, bool with_data);

/* The names by which the kernel knows an inode. */
int invalidate_names(struct view *view, struct inode *inode);

/* One name, whether it was missing or led to an inode, and that inode's attributes. */
int invalidate_name(struct view *view, struct inode *dir, const char *name);

/* Appends to a list of names that lead to no inode. It does not keep dir alive. */
int missing_append(struct view *view, struct buffer *names, struct inode *dir, const char *name);

/* Drops and consumes such a list. */
int invalidate_missing(struct view *view, struct buffer *names);

/* Combines two results. */
int first_error(int first, int r);
