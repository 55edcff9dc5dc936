#include "api/client/commands.h"

#include "api/client/print.h"

const struct command commands[] = {
	{
		.name = "exec",
		.operands = { { "ID", "context" } },
		.options = OPTION_BIT(SCRIPT) | OPTION_BIT(TIMEOUT) | OPTION_BIT(KEY) | OPTION_BIT(PARALLEL) |
			   OPTION_BIT(DETACH) | OPTION_BIT(STDIN) | OPTION_BIT(STATELESS),
		.takes_program = true,
		.exits_as_job = true,
		.op = "job.run",
		.run = exec_run,
		.summary = "Run a command in a context's sandbox",
		.details = "The context is created on first use. Ctrl-C cancels the job. With --json, only "
			   "the receipt is printed.\n"
			   "The exit status is the command's, or: 124 timed out, 125 workfs failed or the "
			   "outcome is uncertain,\n"
			   "126 rejected, 130 canceled.",
		.examples = "workfs exec demo -c 'echo 42 | tee output/answer'\n"
			    "workfs exec demo --timeout 60 -- make -C repos/api test\n"
			    "workfs exec demo --stdin -c 'cat > data/input.csv' < input.csv\n"
			    "workfs exec demo --key step-7 --json -c scripts/migrate\n"
			    "workfs exec --stateless -- python3 -c 'print(6 * 7)'",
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
		.op = "job.logs",
		.run = job_logs_run,
		.summary = "Print a job's stored output",
		.details = "Each stream goes where the job sent it: to standard output or to standard error.",
		.examples = "workfs job logs demo 3f9c2a71b0de",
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
		.group = "context",
		.name = "create",
		.operands = { { "ID", "context" } },
		.options = OPTION_BIT(QUOTA) | OPTION_BIT(INODES) | OPTION_BIT(TTL_DAYS),
		.op = "context.create",
		.print = print_fields,
		.summary = "Create a context, unless it exists",
		.examples = "workfs context create demo --quota 2G --ttl-days 30",
	},
	{
		.group = "context",
		.name = "set",
		.operands = { { "ID", "context" } },
		.options = OPTION_BIT(QUOTA) | OPTION_BIT(INODES) | OPTION_BIT(TTL_DAYS),
		.op = "context.set",
		.print = print_fields,
		.summary = "Change a context's settings",
		.examples = "workfs context set demo --quota 20G --inodes 500000",
	},
	{
		.group = "context",
		.name = "list",
		.op = "context.list",
		.print = contexts_print,
		.summary = "List the volume's contexts",
		.examples = "workfs context list",
	},
	{
		.group = "context",
		.name = "show",
		.operands = { { "ID", "context" } },
		.op = "context.show",
		.print = print_fields,
		.summary = "Describe a context",
		.examples = "workfs context show demo --json",
	},
	{
		.group = "context",
		.name = "delete",
		.operands = { { "ID", "context" } },
		.op = "context.delete",
		.print = context_print_deleted,
		.summary = "Delete a context's files and receipts",
		.examples = "workfs context delete demo",
	},
	{
		.group = "context",
		.name = "recover",
		.operands = { { "ID", "context" } },
		.op = "context.recover",
		.print = context_print_recovered,
		.summary = "Free a context that an uncertain job reserves",
		.details = "Use it once you know that the job's processes are gone. The job stays uncertain, "
			   "and is not run again.",
		.examples = "workfs context recover demo",
	},
	{
		.name = "mount",
		.operands = { { "ID", "context" }, { "DIR", "path" } },
		.options = OPTION_BIT(READ_ONLY) | OPTION_BIT(OWNER),
		.op = "mount.add",
		.run = mount_run,
		.print = mount_print,
		.summary = "Mount a context's view; its files are at DIR/ID",
		.examples = "workfs mount demo ~/view\n"
			    "workfs mount demo /mnt/demo --read-only --owner 1000:1000",
	},
	{
		.name = "unmount",
		.operands = { { "DIR", "path" } },
		.op = "mount.remove",
		.run = mount_run,
		.print = unmount_print,
		.summary = "Unmount a view",
		.examples = "workfs unmount ~/view",
	},
	{
		.name = "serve",
		.run = serve_run,
		.summary = "Run the daemon in the foreground",
		.details = "Other commands start a daemon when they need one. This one stays until it is "
			   "stopped.",
		.examples = "workfs serve --volume /workspace",
	},
	{
		.name = "status",
		.op = "daemon.status",
		.run = status_run,
		.print = status_print,
		.summary = "Describe the daemon; exit 1 if none runs",
		.examples = "workfs status --json",
	},
	{
		.name = "stop",
		.op = "daemon.stop",
		.run = stop_run,
		.print = stop_print,
		.summary = "End the daemon and its mounts",
		.examples = "workfs stop",
	},
	{ 0 },
};
