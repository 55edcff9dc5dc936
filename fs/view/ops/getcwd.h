/*
 * Past PATH_MAX, getcwd lists each folder above the working one in turn, and looks for the one that it came
 * from. On a volume beneath /tmp that leads through the mount point in scratch, which no listing shows, or
 * clearing /tmp would empty the context.
 *
 * So the mount point is shown, once, to a thread that has listed a folder about that deep, next its parent,
 * then only folders with shorter paths, and then the view's root. A program that removes a tree lists
 * downwards.
 *
 * Thread-safe. Callers hold tree_lock.
 */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"

/* A thread begins to list dir. Returns whether it is to be shown the mount point there. */
bool getcwd_note_listing(struct view *view, struct inode *dir, pid_t thread);

/* Whether each listing of dir must reach the view, rather than the kernel's cache. */
bool getcwd_needs_listing(struct view *view, struct inode *dir);
