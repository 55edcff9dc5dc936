#include "api/calls/call.h"
#include "sched/files/files.h"

int file_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct file_request request = {
		.verb = call->variant,
		.context = params->context,
		.path = params->path ? params->path : "",
		.to = params->to,
		.cursor = params->cursor,
		.pattern = params->pattern,
		.glob = params->glob,
		.if_match = params->if_match,
		.if_none_match = params->if_none_match,
		.content = params->content,
		.old_text = params->old_text,
		.new_text = params->new_text,
		.offset = params->offset,
		.length = params->length,
		.limit = params->limit,
		.mode = params->mode,
		.follow = params->follow,
		.parents = params->parents,
		.all = params->all,
		.regex = params->regex,
		.ignore_case = params->ignore_case,
		.overwrite = params->overwrite,
		.recursive = params->recursive,
	};

	return files_call(call->scheduler->files, &request, call->caller, fault);
}
