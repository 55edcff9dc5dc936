#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "sched/cluster/cluster.h"
#include "sched/config/credential.h"
#include "sched/helpers/shell-session.h"
#include "sched/helpers/venv.h"
#include "sched/jobs/job.h"
#include "sched/policy/policy.h"
#include "sched/policy/sources.h"

/* Borrows the strings of an array, after those of a list that may be NULL. Returns NULL without memory. */
static char **list_join(char *const *first, const json_t *rest)
{
	size_t count = 0;
	char **list;

	while (first && first[count])
		count++;
	list = rest ? calloc(count + json_array_size(rest) + 1, sizeof(*list)) : NULL;
	for (size_t i = 0; list && i < count + json_array_size(rest); i++)
		list[i] = i < count ? first[i] : (char *)json_string_value(json_array_get(rest, i - count));
	return list;
}

static char **list_hidden(const struct node *node, const json_t *secrets)
{
	char *folders[5] = { (char *)node->runtime_path, (char *)node->config_path }, **next = folders + 2;

	if (node->config->stage_dir)
		*next++ = node->config->stage_dir;
	*next = (char *)cluster_secret_path(node->cluster);
	return list_join(folders, secrets);
}

static char **list_files(const struct sources *sources, json_t *files)
{
	char **list = calloc(2 * json_object_size(files) + 3, sizeof(*list)), **next = list;
	const char *path;
	json_t *text;

	if (!list)
		return NULL;
	if (sources_cargo_config(sources)) {
		*next++ = SOURCES_CARGO_PATH;
		*next++ = (char *)sources_cargo_config(sources);
	}
	json_object_foreach (files, path, text) {
		*next++ = (char *)path;
		*next++ = (char *)json_string_value(text);
	}
	return list;
}

/* A checkout needs git. For a new worktree nothing that a job wrote is in its sight, so it needs no mask. */
static char **list_denied(char *const *programs, const struct job_checkout *checkout)
{
	size_t count = 0;
	char **list;

	while (programs[count])
		count++;
	list = calloc(count + 1, sizeof(*list));
	for (char **next = list; list && *programs; programs++) {
		const char *name = basename(*programs);
		bool is_git = strcmp(name, "git") == 0 || strncmp(name, "git-", strlen("git-")) == 0;

		if (!checkout || (!checkout->aside && !is_git))
			*next++ = *programs;
	}
	return list;
}

static int variables_add_granted(json_t *variables, json_t *granted)
{
	const char *name;
	json_t *value;

	json_object_foreach (granted, name, value) {
		if (json_array_append_new(variables, json_sprintf("%s=%s", name, json_string_value(value))) <
		    0)
			return -ENOMEM;
	}
	return 0;
}

static void spec_use_tree(struct sandbox_spec *spec, const int *tree_fd)
{
	if (!tree_fd)
		return;
	spec->tree_use = *tree_fd < 0 ? TREE_KEEP : TREE_COPY;
	spec->tree_fd = *tree_fd;
}

int job_sandbox_start(struct job_queue *queue, const struct config *config, const struct policy *policy,
		      const struct job_access *access, struct limit_group *limit_group,
		      const struct job_checkout *checkout, const int *tree_fd, struct sandbox **ret,
		      struct fault *fault)
{
	const struct active_context *active = queue->active;
	const struct shared_view *view = active->view_user.view;
	const struct node *node = active->node;
	const struct masks *masks = policy_masks(policy);
	AUTO(json_decref) json_t *variables = json_array();
	AUTO(free) char **hidden = list_hidden(node, access->hidden);
	AUTO(free) char **files = list_files(policy->sources, access->files);
	AUTO(free) char **denied = list_denied(masks->programs, checkout);
	AUTO(free) char **base_env = NULL;
	AUTO(free) char **binds = NULL;
	struct sandbox_spec spec = {
		.init_program = node->init_program,
		.isolation = config->isolation,
		.limits = limit_group_entry(limit_group),
		.system_copy = system_copy_path(node->system),
		.view_mount = view->link->outline_path,
		.view_keeper_fd = view->link->keeper_fd,
		.view_root = checkout ? checkout->aside : NULL,
		.volume_path = node->volume->path,
		.context_id = active->id,
		.uid = config->job_uid,
		.gid = config->job_gid,
		.paths = config->sandbox_paths,
		.bin = config->sandbox_bin,
		.env = config->sandbox_env,
		.hidden = hidden,
		.files = files,
		.denied_programs = denied,
		.denied_paths = masks->paths,
		.required_layers = config->sandbox_require,
		.grace_ms = config->straggler_grace_ms,
	};

	spec_use_tree(&spec, tree_fd);
	if (!queue->loopback && loopback_new(node->loop, node->workers, &queue->loopback, fault) < 0)
		return fault_wrap(fault, "build the sandbox");
	spec.netns = loopback_netns(queue->loopback);
	if (shared_view_binds(view, &binds, fault) < 0 ||
	    job_egress_prepare(queue->jobs, config, policy, access, variables, &spec.trust_bundle, fault) < 0)
		return fault->code;
	if (variables_add_granted(variables, access->env) == 0)
		base_env = list_join(policy->sources ? sources_env(policy->sources) : NULL, variables);
	if (!hidden || !files || !denied || !base_env)
		return fault_set(fault, -ENOMEM, "build the sandbox");
	spec.base_env = base_env;
	spec.binds = binds;
	return sandbox_start(&spec, ret, fault);
}

bool job_has_runtime(const struct job *job)
{
	return job->node->config->isolation.mode != ISOLATION_NAMESPACES;
}

int64_t job_stop_grace_ms(const struct job *job)
{
	/* Servers have data to save. */
	const int64_t least_ms = job->slot.is_background ? 3000 : 0;
	int64_t grace_ms = job->ruling.config->straggler_grace_ms;

	return grace_ms > least_ms ? grace_ms : least_ms;
}

void job_note_layers(struct job *job, unsigned layers)
{
	json_t *names = json_array();

	for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
		if (layers & 1U << layer)
			json_array_append_new(names, json_string(layer_name(layer)));
	json_decref(job->receipt->layers);
	job->receipt->layers = names;
	job_note_view(job);
	free(job->receipt->isolation);
	job->receipt->isolation = strdup(isolation_names[job->node->config->isolation.mode]);
}

static char **receipt_argv(const struct receipt *receipt)
{
	char *end = receipt->command + receipt->command_size;
	size_t count = 0;
	char **argv;

	for (char *word = receipt->command; word < end; word += strlen(word) + 1)
		count++;
	argv = calloc(count + 1, sizeof(*argv));
	count = 0;
	for (char *word = receipt->command; argv && word < end; word += strlen(word) + 1)
		argv[count++] = word;
	return argv;
}

int job_send_command(struct job *job, struct fault *fault)
{
	const struct receipt *receipt = job->receipt;
	AUTO(free) char **argv = receipt->is_argv ? receipt_argv(receipt) : NULL;
	struct sandbox_command command = {
		.nonce = receipt->nonce,
		.script = receipt->is_argv ? NULL : receipt->command,
		.argv = argv,
		.timeout_ms = receipt->timeout_ms,
		.stop_grace_ms = job_stop_grace_ms(job),
		.terminal = job->sandbox.terminal,
		.is_background = job->slot.is_background,
	};
	AUTO(names_clear) struct names wrapped = { 0 };
	AUTO(free) char *recording = NULL;
	int r = receipt->is_argv && !argv ? -ENOMEM : 0;

	if (receipt->session) {
		recording = shell_session_wrap(receipt->session, receipt->command);
		command.script = recording;
		r = recording ? r : -ENOMEM;
	}
	if (r == 0 && job->ruling.judgement.wants_venv)
		r = venv_wrap(&command,
			      sources_python(job->ruling.policy ? job->ruling.policy->sources : NULL),
			      &wrapped);
	r = r ?: relay_start(&job->callers.relay, job->node->loop, job->sandbox.process);
	if (r < 0)
		return fault_set(fault, r, "connect the job's pipes");
	return sandbox_run(job->sandbox.process, &command, fault);
}

void job_hold_mounts(struct job *job)
{
	char path[40];

	snprintf(path, sizeof(path), "/proc/%d/mountinfo", job->sandbox.process->pid);
	job->sandbox.mounts_fd = open(path, O_RDONLY | O_CLOEXEC);
}
