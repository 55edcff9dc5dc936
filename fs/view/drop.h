/*
 * Tells the kernel to let go of what it has cached. Each call can wait for requests, so the caller holds no
 * lock that they need. The first error is returned, after trying the rest.
 */
#pragma once

#include "base/buffer.h"
#include "fs/view/node.h"
#include "fs/view/view.h"

/* A node's attributes and, if asked, its data, target or listing. */
int drop_inode(struct view *view, struct node *node, bool with_data);

/* The names by which the kernel knows a node. */
int drop_names(struct view *view, struct node *node);

/* One name, whether it was missing or led to a node, and that node's attributes. */
int drop_name(struct view *view, struct node *dir, const char *name);

/* Appends to a list of names that lead to no node. It does not keep dir alive. */
int missing_append(struct view *view, struct buffer *names, struct node *dir, const char *name);

/* Drops and consumes such a list. */
int drop_missing(struct view *view, struct buffer *names);

/* Combines two results. */
int first_error(int first, int r);
