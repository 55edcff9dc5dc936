/*
 * Applies the file rules of whoever asks. A request names an inode, not a path, so a file is denied whatever
 * is denied to any of its names. No change may give a file a name that escapes a rule. A refusal is -EACCES.
 *
 * Without rules each function is one test. Thread-safe. The caller holds tree_lock, unless noted.
 */
#pragma once

#include "fs/view/common/rules.h"
#include "fs/view/gate/gate.h"

/* wanted is the DENY_ flags that would forbid the access. */
int access_check_inode(struct view *view, struct inode *inode, unsigned wanted);
int access_check_name(struct view *view, struct inode *dir, const char *name, unsigned wanted);

/* For the data of an open file: it is judged again only after the rules have changed. */
int access_check_open(struct view *view, struct inode *inode, unsigned wanted);

/* The same for a caller that holds no lock. */
int access_check_read(struct view *view, struct inode *inode);

/*
 * A kernel that has once been told to open folders without asking never asks again, but it still checks their
 * modes. So from then on, a folder that a program may not read is shown to it without these bits of its mode.
 * If that can differ between those who ask, *timeout_s becomes 0.
 */
mode_t access_hidden_mode(struct view *view, struct inode *inode, double *timeout_s);

static inline bool access_hides_modes(const struct view *view)
{
	return view->had_read_rules && view->skips_opendir;
}

/* The gate's first question. */
int access_check_change(struct view *view, const struct change *change);

/* access-links.c: what is denied to a file's names in the context, as a recent search found them. */
int access_denied_by_links(const struct view *view, const struct inode *inode);

/* access-move.c: the gate's question for a rename, an exchange or a new symbolic link, if there are rules. */
int access_check_move(struct view *view, const struct change *change);
int access_check_symlink(struct view *view, const struct change *change);
