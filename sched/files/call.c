#include "sched/files/call.h"

#include <string.h>
#include <sys/stat.h>

void file_op_free(struct file_op *op)
{
	for (size_t i = 0; i < FILE_TEXTS; i++)
		free(op->texts[i]);
	json_decref(op->request.content);
	json_decref(op->request.old_text);
	json_decref(op->request.new_text);
	json_decref(op->manifest);
	json_decref(op->rule_list);
	json_decref(op->result);
	json_decref(op->undo_label);
	json_decref(op->user.touched);
	buffer_clear(&op->input);
	buffer_clear(&op->received);
	sem_destroy(&op->answered);
	free(op->mount_path);
	free(op);
}

struct file_op *file_op_new(struct files *files, const struct file_request *request)
{
	struct file_op *op = calloc(1, sizeof(*op));
	struct file_request *own;

	if (!op)
		return NULL;
	own = &op->request;
	*own = *request;
	json_incref(own->content);
	json_incref(own->old_text);
	json_incref(own->new_text);
	sem_init(&op->answered, 0, 0);
	op->files = files;
	op->view_fd = -1;
	op->volume_path = files->node->volume->path;
	op->sandbox_paths = files->node->config->sandbox_paths;
	op->is_direct = files->node->config->binds;
	/* No view is there to drop them, and the file may be root's. */
	if (op->is_direct && own->mode >= 0)
		own->mode &= ~(S_ISUID | S_ISGID);

	const char **texts[FILE_TEXTS] = { &own->context, &own->path, &own->to,       &own->cursor,
					   &own->pattern, &own->glob, &own->if_match, &own->if_none_match,
					   &own->job_id,  &own->step };

	for (size_t i = 0; i < FILE_TEXTS; i++) {
		if (!*texts[i])
			continue;
		*texts[i] = op->texts[i] = strdup(*texts[i]);
		if (!op->texts[i]) {
			file_op_free(op);
			return NULL;
		}
	}
	return op;
}
