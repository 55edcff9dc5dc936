/* The daemon's side of worktree/transfer: what an archive needs for its worktrees. Everything here blocks. */
#pragma once

#include "sched/context/context-state.h"

/* Writes what the worktrees borrow into the context's state. *ret has "warnings". */
int worktree_transfer_export(const struct context_state *state, json_t **ret, struct fault *fault);
void worktree_transfer_clear(int state_fd);

/* The same for a fork, into its draft, and without what it can borrow too. It needs no lease. */
int worktree_transfer_fork(const struct node *node, const struct context *source, const struct context *draft,
			   struct fault *fault);

/* Before an import is committed: takes its worktrees out of the manifest, until they have been connected. */
int worktree_transfer_prepare(const struct context *draft, const char *old_id, struct fault *fault);

/* Connects them to this volume's bases, if that is due. Only then is *ret set, and it has "warnings". */
int worktree_transfer_import(const struct context_state *state, json_t **ret, struct fault *fault);
