/* From a request of the kernel's to the view and the open file, and the plainest answer. */
#pragma once

#include <fuse_lowlevel.h>

#include "fs/view/common/view.h"
#include "fs/view/inodes/handle.h"

static inline struct view *op_view(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

static inline struct handle *op_handle(const struct fuse_file_info *info)
{
	return (struct handle *)(uintptr_t)info->fh; // NOLINT(performance-no-int-to-ptr)
}

/* The same for a request that is its opener's, whoever sends it. Once, before anything asks for the actor. */
static inline struct handle *op_handle_as_opener(const struct fuse_file_info *info)
{
	actor_assume(op_handle(info)->actor);
	return op_handle(info);
}

/* Answers with an error, or with success for any result that is not negative. */
static inline void op_reply(fuse_req_t req, int result)
{
	/* The kernel is going to try again, and what it is told then must be fresh. */
	if (result == -ESTALE || result == -EEXIST || result == -ENOTEMPTY)
		op_view(req)->forget_ahead();
	/* ENOSYS would switch the operation off for the whole mount. */
	fuse_reply_err(req, result >= 0 ? 0 : result == -ENOSYS ? EOPNOTSUPP : -result);
}
