/* job attach and job input, and the second half of shell and exec --tty. */
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/channel.h"
#include "tools/client/print.h"
#include "tools/client/terminal.h"

/* {"rows", "columns"}, or NULL if no terminal of ours has a size. */
static json_t *size_new(void)
{
	struct winsize size;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
			return json_pack("{s:i, s:i}", "rows", size.ws_row, "columns", size.ws_col);
	}
	return NULL;
}

int attach_offer_size(struct client *client, struct fault *fault)
{
	json_t *size = size_new();

	if (size && json_object_update_new(client->args.params, size) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	return 0;
}

/* If this fails, the job has ended or can't be reached, and the attachment says so. */
static void size_send(struct client *client, json_t *job)
{
	AUTO(json_decref) json_t *params = size_new();
	AUTO(call_clear) struct call call = { .op = "job.resize", .params = params, .never_starts = true };
	struct fault ignored;

	if (json_object_update(params, job) == 0)
		client_call(client, &call, &ignored);
}

/* A connection carries one call, so a second process passes on changes of size. Returns its id, or -1. */
static pid_t resizer_start(struct client *client, json_t *job)
{
	pid_t parent = getpid(), pid;
	sigset_t resized, all;
	int number;

	sigemptyset(&resized);
	sigaddset(&resized, SIGWINCH);
	sigprocmask(SIG_BLOCK, &resized, NULL);
	pid = fork();
	if (pid != 0) {
		size_send(client, job);
		return pid;
	}
	sigfillset(&all);
	if (sigprocmask(SIG_BLOCK, &all, NULL) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    getppid() != parent)
		_exit(0);
	while (sigwait(&resized, &number) == 0)
		size_send(client, job);
	_exit(0);
}

static int attach_finish(struct client *client, const struct call *call, json_t *job, struct fault *fault)
{
	AUTO(call_clear) struct call show = { .op = "job.show", .params = job };

	if (client->json && client_call(client, &show, fault) < 0)
		return fault->code;
	if (client->json)
		print_json(show.result);
	if (call->relay.is_detached) {
		print_notice("detached (return with: workfs job attach %s %s)", string_at(job, "context"),
			     string_at(job, "job"));
		return 0;
	}
	if (number_at(call->result, "skipped_bytes") > 0)
		print_notice("%lld bytes of output came faster than they were taken, and are left out",
			     number_at(call->result, "skipped_bytes"));
	receipt_note_reason(call->result);
	return receipt_status(call->result);
}

/* A new job's output is shown from its start, and the end of a pipe or a file ends its input. */
static int attach(struct client *client, const json_t *receipt, bool is_new, struct fault *fault)
{
	AUTO(json_decref)
	json_t *job = json_pack("{s:s, s:s}", "context", string_at(receipt, "context"), "job",
				string_at(receipt, "id"));
	AUTO(json_decref) json_t *params = json_copy(job);
	AUTO(call_clear) struct call call = { .op = "job.attach", .params = params };
	bool has_terminal = json_is_true(json_object_get(receipt, "tty"));
	pid_t resizer = -1;
	int r;

	if (!params ||
	    (is_new && json_object_update_new(params, json_pack("{s:i, s:b}", "stdout_offset", 0, "end",
								!isatty(STDIN_FILENO))) < 0))
		return fault_set(fault, -ENOMEM, "build the request");
	call.runs_job =
		is_new && !(json_is_true(json_object_get(receipt, "background")) && isatty(STDIN_FILENO));
	if (!call.runs_job)
		channel_release_signals();
	call.relay.is_terminal = has_terminal && isatty(STDIN_FILENO);
	call.relay.dropped[STDOUT_FILENO] = call.relay.dropped[STDERR_FILENO] = client->json;
	if (!is_new)
		terminal_expect_replay();
	if (call.relay.is_terminal)
		resizer = resizer_start(client, job);
	r = client_call(client, &call, fault);
	terminal_restore(r < 0 || !string_is(call.result, "state", "completed"));
	if (resizer > 0 && kill(resizer, SIGKILL) == 0)
		waitpid(resizer, NULL, 0);
	if (r < 0 && call.lost)
		return fault_remedy(fault, "look at it with: workfs job show %s %s",
				    string_at(job, "context"), string_at(job, "job"));
	return r < 0 ? r : attach_finish(client, &call, job, fault);
}

int attach_submitted(struct client *client, const json_t *receipt, struct fault *fault)
{
	AUTO(json_decref)
	json_t *job = json_pack("{s:s, s:s}", "context", string_at(receipt, "context"), "job",
				string_at(receipt, "id"));
	AUTO(call_clear) struct call cancel = { .op = "job.cancel", .params = job };
	int r = -EINTR;

	if (!channel_is_signaled()) {
		if (json_is_true(json_object_get(receipt, "background")) && isatty(STDIN_FILENO))
			print_notice("job %s (" DETACH_KEYS " detaches)", string_at(receipt, "id"));
		r = attach(client, receipt, true, fault);
	}
	/* Until the daemon has the attachment, no signal reaches the job by it. */
	if (r != -EINTR || !channel_is_signaled())
		return r;
	channel_forget_signal();
	return client_call(client, &cancel, fault) ?: receipt_status(cancel.result);
}

int job_attach_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .op = "job.show" };

	return client_call(client, &call, fault) ?: attach(client, call.result, false, fault);
}

int job_input_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };

	if (client_set(client, "stdin", json_true(), fault) < 0 || client_call(client, &call, fault) < 0)
		return fault->code;
	if (client->json)
		print_json(call.result);
	return 0;
}
