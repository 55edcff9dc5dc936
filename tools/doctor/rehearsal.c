#include "tools/doctor/rehearsal.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/program.h"
#include "fs/context/context.h"
#include "fs/view/server/control.h"
#include "sched/helpers/view-binds.h"
#include "sched/helpers/view-routes.h"
#include "sched/sandbox/limiter.h"
#include "sched/sandbox/oci-runtime.h"
#include "sched/sandbox/remedy.h"
#include "sched/sandbox/sandbox.h"
#include "sched/system/system-copy.h"

#define CONTEXT "doctor"
#define INSIDE_SIZE (PATH_MAX + 128)

DEFINE_AUTO(sandbox, sandbox_free)

static const char *inside(char path[INSIDE_SIZE], const struct rehearsal *rehearsal, const char *name)
{
	snprintf(path, INSIDE_SIZE, "%s/%s/%s", rehearsal->probe_dir->parent, rehearsal->probe_dir->name,
		 name);
	return path;
}

#define INSIDE(rehearsal, name) inside((char[INSIDE_SIZE]){ 0 }, (rehearsal), (name))

static int program_find(const char *name, char **ret, struct fault *fault)
{
	int r = path_find_program(name, ret);

	if (r < 0) {
		fault_set(fault, r, "find the program %s", name);
		fault_remedy(fault, "install workfs again");
	}
	return r;
}

static int folders_make(const struct rehearsal *rehearsal, struct fault *fault)
{
	const struct context_defaults defaults = { 0 };
	AUTO(volume_close) struct volume *volume = NULL;
	AUTO(context_close) struct context *context = NULL;

	if (mkdir(INSIDE(rehearsal, "volume"), 0755) < 0 || mkdir(INSIDE(rehearsal, "view"), 0700) < 0)
		return fault_set(fault, -errno, "make a folder in \"%s\"", rehearsal->probe_dir->parent);
	if (volume_open(INSIDE(rehearsal, "volume"), &volume, fault) < 0 ||
	    context_create(volume, CONTEXT, &defaults, fault) < 0 ||
	    context_open(volume, CONTEXT, &context, fault) < 0)
		return fault->code;
	return context_prepare(context, &defaults, fault);
}

static int server_start(struct rehearsal *rehearsal, struct fault *fault)
{
	AUTO(free) char *program = NULL;
	int control[2], keeper[2], r;

	if (program_find("workfs-view", &program, fault) < 0)
		return fault->code;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, keeper) < 0)
		return fault_set(fault, -errno, "make a socket for the view server");
	rehearsal->control_fd = control[0];
	rehearsal->keeper_fd = keeper[0];
	fcntl(keeper[0], F_SETFL, O_NONBLOCK);
	/* The last of four new descriptors is above both places. */
	r = program_start(
		program, (char *[]){ "workfs-view", NULL }, environ,
		(struct program_fd[]){ { control[1], VIEW_CONTROL_FD }, { keeper[1], VIEW_KEEPER_FD } },
		rehearsal->config->binds ? 1 : 2, 0, &rehearsal->server);
	close(control[1]);
	close(keeper[1]);
	return r < 0 ? fault_set(fault, r, "start \"%s\"", program) : 0;
}

/* Takes over request. */
static int server_ask(const struct rehearsal *rehearsal, json_t *request, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	AUTO(json_decref) json_t *reply = NULL;
	int r = request ? frame_send_json(rehearsal->control_fd, VIEW_REQUEST, request) : -ENOMEM;
	struct frame frame;

	json_decref(request);
	if (r >= 0)
		r = frame_receive(rehearsal->control_fd, &in, VIEW_FRAME_LIMIT, &frame);
	if (r <= 0)
		return fault_set(fault, r < 0 ? r : -EPIPE, "talk to the view server");
	if (frame.type == VIEW_REPLY)
		return 0;
	reply = frame_json(&frame);
	return jsonx_fault_get(reply, fault);
}

static int warn_of_waivers(struct fault *fault)
{
	AUTO(json_decref) json_t *local = view_binds_waived(true);
	AUTO(json_decref) json_t *all = view_binds_waived(false);
	char names[256] = "";

	for (size_t i = 0; i < json_array_size(all); i++) {
		const char *before = i == json_array_size(local) ? "; on network storage also " : ", ";
		size_t used = strlen(names);

		snprintf(names + used, sizeof(names) - used, "%s%s", i ? before : "",
			 json_string_value(json_array_get(all, i)));
	}
	verdict_say(fault, VERDICT_WARNING, "not used: " BIND_SETTING " gives up %s", names);
	fault_remedy(fault,
		     "docs/reference/sandbox.md explains each; to keep them, provide /dev/fuse and set "
		     "\"view\" to \"fuse\"");
	return VERDICT_WARNING;
}

static int binds_make(const struct rehearsal *rehearsal, char ***ret, struct fault *fault)
{
	AUTO(json_decref) json_t *routes = view_routes_make(CONTEXT, NULL, rehearsal->seen_at, true);

	return rehearsal->config->binds
		       ? view_binds_make(INSIDE(rehearsal, "volume"), CONTEXT, routes, ret, fault)
		       : 0;
}

int rehearsal_mount(struct rehearsal *rehearsal, struct fault *fault)
{
	AUTO(close) int root_fd = -1;
	AUTO(json_decref) json_t *request = NULL;
	int r;

	if (folders_make(rehearsal, fault) < 0 || server_start(rehearsal, fault) < 0)
		return fault->code;
	request = json_pack("{s:s, s:o, s:s, s:o, s:s, s:I, s:I, s:b, s:o}", "op", "start", "volume",
			    jsonx_bytes(INSIDE(rehearsal, "volume")), "context", CONTEXT, "outline",
			    jsonx_bytes(INSIDE(rehearsal, "view")), "source", "workfs-doctor", "uid",
			    (json_int_t)rehearsal->config->job_uid, "gid",
			    (json_int_t)rehearsal->config->job_gid, "bind", rehearsal->config->binds,
			    "routes", view_routes_make(CONTEXT, NULL, rehearsal->seen_at, true));
	r = server_ask(rehearsal, json_incref(request), fault);
	json_object_set_new(request, "op", json_string("open"));
	if (r >= 0)
		r = server_ask(rehearsal, json_incref(request), fault);
	if (rehearsal->config->binds)
		return r < 0 ? r : warn_of_waivers(fault);
	root_fd = view_root_receive(rehearsal->keeper_fd, fault);
	if (r < 0)
		return r;
	if (faccessat(root_fd, CONTEXT "/" CONTEXT_FILE, F_OK, 0) < 0)
		return fault_set(fault, -errno, "find a file in the mounted view");
	return verdict_say(fault, VERDICT_PASSED, "mounted a view");
}

/* Drives the sandbox to its end, and returns the script's status. */
static int sandbox_follow(struct sandbox *sandbox, const char *script, struct sandbox_event *ret_ready,
			  struct fault *fault)
{
	struct pollfd channel = { .fd = sandbox->channel_fd, .events = POLLIN };
	char nonce[SANDBOX_NONCE_SIZE];
	const struct sandbox_command command = { .nonce = nonce, .script = script };
	int r = io_random_hex(nonce, sizeof(nonce)), status = -EPROTO;
	struct sandbox_event event;

	while (r >= 0 && (r = sandbox_next_event(sandbox, &event)) >= 0) {
		if (r == 0) {
			poll(&channel, 1, -1);
		} else if (event.kind == SANDBOX_READY) {
			*ret_ready = event;
			if (sandbox_run(sandbox, &command, fault) < 0)
				return fault->code;
		} else if (event.kind == SANDBOX_FAILED) {
			*fault = event.fault;
			return fault->code;
		} else if (event.kind == SANDBOX_EXITED) {
			status = event.exit_code;
		} else if (status >= 0) {
			return status;
		}
	}
	return fault_say(fault, r, "the sandbox's process 1 ended without a report");
}

/* The rehearsal has no limits, but a job under gVisor can't do without cgroups. */
static int gvisor_check(const struct config *config, struct fault *fault)
{
	AUTO(limiter_free) struct limiter *limiter = NULL;
	struct fault fallback = { 0 };

	if (config->isolation.mode != ISOLATION_GVISOR)
		return 0;
	if (limiter_new(config->limits.means, true, &limiter, &fallback) >= 0)
		return limiter_check_for_gvisor(limiter, fault);
	*fault = fallback;
	return fault->code;
}

static int runtime_name(const struct config *config, struct fault *fault)
{
	AUTO(free) char *runtime = NULL;

	if (oci_runtime_find(&config->isolation, &runtime, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "ran a job as %u:%u in the mode \"%s\", through %s",
			   config->job_uid, config->job_gid, isolation_names[config->isolation.mode],
			   runtime);
}

int rehearsal_run(struct rehearsal *rehearsal, struct fault *fault)
{
	const struct config *config = rehearsal->config;
	AUTO(sandbox_free) struct sandbox *sandbox = NULL;
	AUTO(free) char *program = NULL;
	AUTO(free) char **binds = NULL;
	AUTO(system_copy_free) struct system_copy *system = NULL;
	AUTO(netns_close) struct netns netns = NETNS_CLOSED;
	struct sandbox_spec spec = {
		.isolation = config->isolation,
		.netns = &netns,
		.view_mount = config->binds ? INSIDE(rehearsal, "view") : NULL,
		.view_keeper_fd = rehearsal->keeper_fd,
		.volume_path = rehearsal->seen_at,
		.context_id = CONTEXT,
		.uid = config->job_uid,
		.gid = config->job_gid,
		.paths = config->sandbox_paths,
		.bin = config->sandbox_bin,
		.env = config->sandbox_env,
		.hidden = rehearsal->hidden,
		.required_layers = config->sandbox_require,
	};
	struct sandbox_event ready = { 0 };
	int status;

	if (gvisor_check(config, fault) < 0 || program_find("workfs-init", &program, fault) < 0 ||
	    binds_make(rehearsal, &binds, fault) < 0 || netns_open(&netns, fault) < 0 ||
	    server_ask(rehearsal, json_pack("{s:s, s:s, s:{}}", "op", "begin", "job", "1", "watches"),
		       fault) < 0)
		return fault->code;
	if (system_copy_new(INSIDE(rehearsal, "."), rehearsal->seen_at, &system, fault) < 0 ||
	    system_copy_refresh(system, NULL, fault) < 0)
		return fault->code;
	spec.system_copy = system_copy_path(system);
	spec.init_program = program;
	spec.binds = binds;
	if (sandbox_start(&spec, &sandbox, fault) < 0)
		return fault->code;
	status = sandbox_follow(sandbox, "echo ran > proof", &ready, fault);
	sandbox_kill(sandbox);
	poll(&(struct pollfd){ .fd = sandbox->pid_fd, .events = POLLIN }, 1, -1);
	if (status < 0)
		return status;
	if (status > 0)
		return fault_say(fault, -EIO, "a job that writes one file exited with status %d", status);
	if (access(INSIDE(rehearsal, "volume/" CONTEXT "/proof"), F_OK) < 0)
		return fault_set(fault, -errno, "find the file that a job wrote");
	if (config->isolation.mode != ISOLATION_NAMESPACES)
		return runtime_name(config, fault);
	return verdict_say(fault, VERDICT_PASSED, "ran a job as %u:%u%s", config->job_uid, config->job_gid,
			   ready.old_root_is_covered ? ", over the old root, as pivot_root is refused" : "");
}

void rehearsal_end(struct rehearsal *rehearsal)
{
	if (rehearsal->server > 0) {
		fd_close(&rehearsal->control_fd);
		TEMP_FAILURE_RETRY(waitpid(rehearsal->server, NULL, 0));
		fd_close(&rehearsal->keeper_fd);
		rehearsal->server = 0;
	}
}
