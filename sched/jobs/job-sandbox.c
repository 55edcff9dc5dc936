#include "sched/jobs/job.h"
#include "sched/policy/policy.h"
#include "sched/policy/sources.h"

int job_make_sandbox(struct job *job, struct fault *fault)
{
	const struct scheduler_options *node = &job->seat->scheduler->options;
	const struct masks *masks = policy_masks(job->policy);
	char *hidden[] = { (char *)node->runtime_path, (char *)node->config_path, NULL };
	struct sandbox_spec spec = {
		.init_program = job->seat->scheduler->init_program,
		.view_mount = job->view->mount_path,
		.volume_path = node->volume->path,
		.context_id = job->seat->id,
		.uid = node->config->job_uid,
		.gid = node->config->job_gid,
		.paths = node->config->sandbox_paths,
		.bin = node->config->sandbox_bin,
		.env = node->config->sandbox_env,
		.hidden = hidden,
		.base_env = job->policy->sources ? sources_env(job->policy->sources) : NULL,
		.denied_programs = masks->programs,
		.denied_paths = masks->paths,
		.required_layers = node->config->sandbox_require,
		.grace_ms = node->config->straggler_grace_ms,
	};

	return sandbox_start(&spec, &job->sandbox, fault);
}

void job_note_layers(struct job *job, unsigned layers)
{
	json_t *names = json_array();

	for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
		if (layers & 1U << layer)
			json_array_append_new(names, json_string(layer_name(layer)));
	json_decref(job->receipt->layers);
	job->receipt->layers = names;
}
