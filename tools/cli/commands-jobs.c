/* The first rows of the table of commands: those for jobs. */
#include "tools/cli/commands.h"

const struct command commands[] = {
	{
		.name = "exec",
		.operands = { { "ID", "context" } },
		.options = { TAKES(SCRIPT), TAKES(TIMEOUT), TAKES(KEY), TAKES(PARALLEL), TAKES(DETACH),
			     TAKES(STDIN), TAKES(STATELESS), TAKES(BACKGROUND), TAKES(TTY), TAKES(CWD),
			     TAKES(ENV) },
		.takes_program = true,
		.exits_as_job = true,
		.op = "job.run",
		.run = exec_run,
		.summary = "Run a command in a context's sandbox",
		.details = "The context is created on first use. Ctrl-C cancels the job. With --json, only "
			   "the receipt is printed.\n"
			   "The exit status is the command's, or: 124 timed out, 125 workfs failed or the "
			   "outcome is uncertain,\n"
			   "126 denied or awaiting approval, 130 canceled. At a terminal, it asks for "
			   "approval there.",
		.examples = "workfs exec demo -c 'echo 42 | tee output/answer'\n"
			    "workfs exec demo --timeout 60 -- make -C repos/api test\n"
			    "workfs exec demo --stdin -c 'cat > data/input.csv' < input.csv\n"
			    "workfs exec demo --key step-7 --json -c scripts/migrate\n"
			    "workfs exec demo --background --cwd repos/web -- npm run dev\n"
			    "workfs exec demo --tty --cwd repos/api -- git add -p\n"
			    "workfs exec --stateless -- python3 -c 'print(6 * 7)'",
	},
	{
		.name = "shell",
		.operands = { { "ID", "context" } },
		.options = { TAKES(TIMEOUT), TAKES(CWD), TAKES(ENV) },
		.exits_as_job = true,
		.op = "job.run",
		.run = shell_run,
		.summary = "Open a terminal in a context's sandbox",
		.details = "It is a background job. Ctrl-] and then d detaches from it, and \"job attach\" "
			   "returns.",
		.examples = "workfs shell demo --cwd repos/api",
	},
	{
		.group = "job",
		.name = "attach",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.exits_as_job = true,
		.op = "job.attach",
		.run = job_attach_run,
		.summary = "Join a running job, with its recent output",
		.details = "Ctrl-] and then d detaches from a terminal, and Ctrl-C from any other job.",
		.examples = "workfs job attach demo 3f9c2a71b0de",
	},
	{
		.group = "job",
		.name = "input",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.options = { TAKES(END) },
		.op = "job.input",
		.run = job_input_run,
		.summary = "Copy standard input to a background job or a terminal",
		.examples = "workfs job input demo 3f9c2a71b0de <<<'print(6 * 7)'",
	},
	{
		.group = "job",
		.name = "list",
		.operands = { { "ID", "context" } },
		.op = "job.list",
		.run = job_list_run,
		.summary = "List a context's jobs",
		.examples = "workfs job list demo",
	},
	{
		.group = "job",
		.name = "show",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.op = "job.show",
		.print = receipt_print,
		.summary = "Print a job's receipt",
		.examples = "workfs job show demo 3f9c2a71b0de --json",
	},
	{
		.group = "job",
		.name = "logs",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.options = { TAKES(FOLLOW), TAKES(OFFSET), TAKES(STDERR_OFFSET) },
		.op = "job.logs",
		.run = job_logs_run,
		.summary = "Print a job's stored output",
		.details = "Each stream goes where the job sent it: to standard output or to standard error.",
		.examples = "workfs job logs demo 3f9c2a71b0de\n"
			    "workfs job logs demo 3f9c2a71b0de --follow",
	},
	{
		.group = "job",
		.name = "wait",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.exits_as_job = true,
		.op = "job.wait",
		.run = job_wait_run,
		.print = receipt_print_summary,
		.summary = "Wait for a job, and exit as exec would",
		.details = "Ctrl-C stops the waiting, not the job.",
		.examples = "workfs job wait demo \"$(workfs exec demo --detach -c 'sleep 5')\"",
	},
	{
		.group = "job",
		.name = "cancel",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.op = "job.cancel",
		.print = receipt_print_summary,
		.summary = "Cancel a job, and wait until it has ended",
		.examples = "workfs job cancel demo 3f9c2a71b0de",
	},
	{
		.group = "job",
		.name = "approve",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.options = { TAKES(ATTACH), TAKES(STDIN), TAKES(ALWAYS) },
		.op = "job.approve",
		.run = job_approve_run,
		.summary = "Let a job that awaits approval run",
		.details = "It returns as soon as the job is queued, unless --attach or --stdin is given.\n"
			   "--always covers each command that asked, in any script and any folder of the\n"
			   "context, or else only the very same script. \"job show\" has which in "
			   "policy.always.",
		.examples = "workfs job approve demo 3f9c2a71b0de --attach\n"
			    "workfs job approve demo 3f9c2a71b0de --always",
	},
	{
		.group = "job",
		.name = "reject",
		.operands = { { "ID", "context" }, { "JOB", "job" } },
		.op = "job.reject",
		.print = receipt_print_summary,
		.summary = "Refuse a job that awaits approval",
		.examples = "workfs job reject demo 3f9c2a71b0de",
	},
	{
		.group = "approval",
		.name = "list",
		.operands = { { "ID", "context" } },
		.op = "approval.list",
		.print = approvals_print,
		.summary = "List what is approved for always in a context",
		.examples = "workfs approval list demo",
	},
	{
		.group = "approval",
		.name = "revoke",
		.operands = { { "ID", "context" }, { "APPROVAL", "approval" } },
		.op = "approval.revoke",
		.sentence = "revoked approval {id}",
		.summary = "Make a command ask again",
		.details = "Jobs that have started go on.",
		.examples = "workfs approval revoke demo 7c01d5e2a9b4",
	},
	{ .more = other_commands },
};
