/* The trusted HEAD and index of a worktree, which follow the job's HEAD. */
#pragma once

#include "worktree/publish/exchange.h"

/* Before exchange_pin: if a trusted user has committed on a detached HEAD that is to move, wants that pinned.
 */
int trusted_prepare(struct exchange *exchange, struct fault *fault);

/* Before the base's refs move: if the job's HEAD has moved, locks the trusted HEAD and index, and rebuilds
 * the index. If that fails, HEAD is detached where it is, and trusted_follow must wait for the next publish.
 */
int trusted_begin(struct exchange *exchange, struct fault *fault);

/* After the base's refs have moved. Does nothing unless the job's HEAD has, or can be attached again.
 * What a trusted user had staged or committed there is kept, and noted in the exchange's displaced. */
int trusted_follow(struct exchange *exchange, struct fault *fault);

/* Gives refs to what only the trusted HEAD, index or autostash has, and changes none of them.
 * -ENOTEMPTY, once all else is kept: an index that can't be read may have more. */
int trusted_keep(struct exchange *exchange, struct fault *fault);

/* -ENOTEMPTY if the trusted index may have content that no commit has. */
int trusted_check_unstaged(struct worktree *worktree, struct fault *fault);
