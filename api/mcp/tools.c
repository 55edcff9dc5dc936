#include "api/mcp/tools.h"

#include <string.h>

#include "base/jsonx.h"

#define INTEGER_MAX 9007199254740991.0 /* the largest that every JSON parser keeps */
#define PATH_HELP "Relative to the workspace's root, or absolute as bash sees it. /tmp and ~ work too."

#define STRING "{\"type\": \"string\"}"
#define INTEGER "{\"type\": \"integer\"}"
#define BOOLEAN "{\"type\": \"boolean\"}"
#define STEP "\"step\": " STRING
#define STRINGS "{\"type\": \"array\", \"items\": " STRING "}"
#define OBJECTS "{\"type\": \"array\", \"items\": {\"type\": \"object\"}}"

/* clang-format off */
#define JOB_FIELDS "\"job\": " STRING ", \"state\": " STRING ", \"exit_code\": " INTEGER \
	", \"duration_ms\": " INTEGER ", \"stdout\": " STRING ", \"stderr\": " STRING \
	", \"stdout_omitted_bytes\": " INTEGER ", \"stderr_omitted_bytes\": " INTEGER \
	", \"stdout_offset\": " INTEGER ", \"stderr_offset\": " INTEGER ", " STEP

static const struct mcp_tool tools[] = {
	{
		.name = "bash",
		.title = "Run a command",
		.description = "Runs a bash script in a sandbox, and returns its exit status and output. Each call is "
			"a new shell: files last, but cd, variables and processes started with & don't. Calls run "
			"one at a time, with no standard input. For a server, a watcher or anything long, set "
			"background; later calls reach it on localhost. For a REPL, a debugger or anything that "
			"prompts, set tty. Of long output, the first and last 8 KiB are shown, and follow has the "
			"rest. Policy may deny a command, or hold it for approval.",
		.writes = true,
		.run = bash_run,
		.arguments = {
			{ "command", MCP_TEXT, true, "The script, as for bash -c." },
			{ "timeout_seconds", MCP_NUMBER, false,
			  "Stops it after this long. The server has a default and a maximum." },
			{ "cwd", MCP_TEXT, false, "The folder to start in; by default the workspace's root." },
			{ "background", MCP_FLAG, false,
			  "Return a job's id for follow, and let the command run on for hours. Don't add & or nohup." },
			{ "tty", MCP_FLAG, false,
			  "Run it in the background in a terminal, and return once it ends or waits. Type with follow." },
		},
		.fields = "{" JOB_FIELDS "}",
	},
	{
		.name = "follow",
		.title = "Follow a job",
		.description = "Returns what a job of bash has written since you last followed it, and its result if it "
			"has ended. It can first send input, or cancel the job. By default it returns once new "
			"output pauses, or after 10 s. It also gives the result of a command that awaited "
			"approval, and with an offset, output that a result left out.",
		.writes = true,
		.serves_viewers = true,
		.run = follow_run,
		.arguments = {
			{ "job", MCP_TEXT, true, "The id that bash gave." },
			{ "input", MCP_TEXT, false,
			  "Characters to send as they are. End a line with a newline. In a terminal, U+0003 is Ctrl-C." },
			{ "end_input", MCP_FLAG, false, "Then end its standard input." },
			{ "cancel", MCP_FLAG, false, "Stop the job and all its processes." },
			{ "wait_seconds", MCP_NUMBER, false,
			  "Wait this long, up to 300, for its end, or for until_text or until_port (default 30)." },
			{ "until_text", MCP_TEXT, false, "Return once new output has this exact text." },
			{ "until_port", MCP_POSITIVE, false, "Return once something listens on this TCP port." },
			{ "stdout_offset", MCP_INTEGER, false, "Only read 32 KiB of standard output, from this byte." },
			{ "stderr_offset", MCP_INTEGER, false, "The same for standard error." },
		},
		.fields = "{" JOB_FIELDS ", \"found\": " BOOLEAN "}",
	},
	{
		.name = "read",
		.title = "Read a file",
		.description = "Reads up to 32 KiB of a text file, with each line's number and a tab before it, and "
			"says how to get the rest. Give a range of lines or of bytes, or neither to start at the top. "
			"It shows a PNG, JPEG, GIF or WebP file as an image. Another binary file is only described.",
		.run = read_run,
		.arguments = {
			{ "path", MCP_TEXT, true, PATH_HELP },
			{ "start_line", MCP_POSITIVE, false, "The first line to read, from 1." },
			{ "line_count", MCP_POSITIVE, false, "The most lines to read." },
			{ "offset", MCP_INTEGER, false, "The first byte, from 0. A negative one counts from the end." },
			{ "length", MCP_POSITIVE, false, "The most bytes to read." },
			{ "line_numbers", MCP_FLAG, false, "Set it to false for the exact text, as a range of bytes has." },
		},
	},
	{
		.name = "write",
		.title = "Write a file",
		.description = "Creates a text file, or replaces all of one, atomically. Missing folders are "
			"made. To change part of a file, use edit.",
		.writes = true,
		.is_idempotent = true,
		.run = write_run,
		.arguments = {
			{ "path", MCP_TEXT, true, PATH_HELP },
			{ "content", MCP_TEXT, true, "The whole new text." },
		},
		.fields = "{\"path\": " STRING ", \"size\": " INTEGER ", \"created\": " BOOLEAN ", " STEP "}",
	},
	{
		.name = "edit",
		.title = "Edit a file",
		.description = "Replaces an exact piece of a file's text. Nothing changes unless old "
			"occurs exactly once, or all is set. Include enough of the text around it to make it unique, "
			"without read's line numbers. End lines with \\n: a file that has CRLF keeps it.",
		.writes = true,
		.run = edit_run,
		.arguments = {
			{ "path", MCP_TEXT, true, PATH_HELP },
			{ "old", MCP_TEXT, true, "The text to replace, white space included." },
			{ "new", MCP_TEXT, true, "What to put in its place." },
			{ "all", MCP_FLAG, false, "Replace every occurrence." },
		},
		.fields = "{\"path\": " STRING ", \"size\": " INTEGER ", \"replacements\": " INTEGER ", " STEP "}",
	},
	{
		.name = "list",
		.title = "List a folder",
		.description = "Lists one folder's entries, with their types and sizes, 100 at a time. To find "
			"files at any depth, use search.",
		.run = list_run,
		.arguments = {
			{ "path", MCP_TEXT, false, "The folder; by default the workspace's root." },
			{ "cursor", MCP_TEXT, false, "The next_cursor of the previous page." },
		},
		.fields = "{\"path\": " STRING ", \"entries\": " OBJECTS ", \"next_cursor\": " STRING "}",
	},
	{
		.name = "stat",
		.title = "Describe a file",
		.description = "Gives the type, size, mode and time of change of a file, folder or link.",
		.run = stat_run,
		.arguments = { { "path", MCP_TEXT, true, PATH_HELP } },
		.fields = "{\"path\": " STRING ", \"type\": " STRING ", \"size\": " INTEGER ", \"mode\": " STRING
			", \"modified\": " STRING ", \"target\": " STRING "}",
	},
	{
		.name = "search",
		.title = "Search files",
		.description = "Finds lines that hold a pattern, names that match a glob, or both at once, at any "
			"depth, with ripgrep. Gives at most 200 matches. It leaves out what .gitignore names, and says "
			"what it left out. It follows no link.",
		.run = search_run,
		.arguments = {
			{ "pattern", MCP_TEXT, false, "The text to find, within one line. Leave it out to find files by name." },
			{ "glob", MCP_TEXT, false, "Only files that match, such as *.{ts,tsx}, src/**/*.py or !*.md." },
			{ "path", MCP_TEXT, false, "The folder or file to search; by default the workspace's root." },
			{ "regex", MCP_FLAG, false, "The pattern is a regular expression." },
			{ "ignore_case", MCP_FLAG, false, "Match in any letter case." },
			{ "context_lines", MCP_INTEGER, false, "Also show this many lines before and after each match, up to 20." },
			{ "no_ignore", MCP_FLAG, false, "Also search ignored files, node_modules, .venv and files over 100 MiB." },
		},
		.fields = "{\"matches\": " OBJECTS ", \"truncated\": " BOOLEAN "}",
	},
	{
		.name = "move",
		.title = "Move a file",
		.description = "Moves or renames a file or a folder. Missing folders are made.",
		.writes = true,
		.run = move_run,
		.arguments = {
			{ "path", MCP_TEXT, true, PATH_HELP },
			{ "to", MCP_TEXT, true, "Its whole new path, name included." },
			{ "overwrite", MCP_FLAG, false, "Replace what is there." },
		},
		.fields = "{" STEP "}",
	},
	{
		.name = "delete",
		.title = "Delete a file",
		.description = "Deletes a file, a link or a folder.",
		.writes = true,
		.is_idempotent = true,
		.run = delete_run,
		.arguments = {
			{ "path", MCP_TEXT, true, PATH_HELP },
			{ "recursive", MCP_FLAG, false, "Needed for a folder that is not empty." },
		},
		.fields = "{" STEP "}",
	},
	{
		.name = "history",
		.title = "List the steps",
		.description = "Lists the last 20 steps that changed the workspace: commands, file tools and undos. "
			"Each has an id for diff and undo.",
		.run = history_tool_run,
		.arguments = { { "cursor", MCP_TEXT, false, "The next_cursor of the previous page, for older steps." } },
		.fields = "{\"steps\": " OBJECTS ", \"next_cursor\": " STRING "}",
	},
	{
		.name = "diff",
		.title = "Show changes",
		.description = "Shows what a step changed, ignored files included, as up to 32 KiB of a git patch. "
			"Binary files, and those that don't fit, are only named.",
		.run = diff_tool_run,
		.arguments = {
			{ "step", MCP_TEXT, false, "A step's id; by default the one that undo would take back." },
			{ "since", MCP_FLAG, false, "Also all later steps." },
			{ "worktree", MCP_TEXT, false,
			  "In place of a step: the NAME of repos/NAME, for all that differs from where its branch began." },
			{ "path", MCP_TEXT, false, "Only this file, folder or glob, from the workspace's root." },
			{ "stat", MCP_FLAG, false, "Only list the files, with counts of lines." },
		},
		.fields = "{\"patch\": " STRING ", \"files\": " OBJECTS ", \"truncated\": " BOOLEAN "}",
	},
	{
		.name = "undo",
		.title = "Undo a step",
		.description = "Puts the files that a step changed, and its commits, back as they were. If they have "
			"changed since, it names them and does nothing. An undo is a step too, so it can be undone. It "
			"doesn't cover /tmp, the home folder, or what a command did over the network.",
		.writes = true,
		.run = undo_tool_run,
		.arguments = {
			{ "step", MCP_TEXT, false, "A step's id. Without it, each call goes one step further back." },
			{ "since", MCP_FLAG, false, "Also undo all later steps." },
			{ "force", MCP_FLAG, false, "Overwrite later changes to the same files." },
		},
		.fields = "{\"undid\": " STRINGS ", \"conflicts\": " OBJECTS ", " STEP "}",
	},
};

static const struct {
	const char *schema, *words;
} types[] = {
	[MCP_TEXT] = { "string", "text without a NUL" },
	[MCP_FLAG] = { "boolean", "true or false" },
	[MCP_INTEGER] = { "integer", "a whole number" },
	[MCP_POSITIVE] = { "integer", "a whole number from 1" },
	[MCP_NUMBER] = { "number", "a number" },
};
/* clang-format on */

static json_t *tool_input_schema(const struct mcp_tool *tool)
{
	json_t *properties = json_object(), *required = json_array();

	for (const struct mcp_argument *argument = tool->arguments; argument->name; argument++) {
		json_object_set_new(properties, argument->name,
				    json_pack("{s:s, s:s, s:o*}", "type", types[argument->type].schema,
					      "description", argument->description, "minimum",
					      argument->type == MCP_POSITIVE ? json_integer(1) : NULL));
		if (argument->is_required)
			json_array_append_new(required, json_string(argument->name));
	}
	return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
			 required, "additionalProperties", false);
}

static json_t *tool_output_schema(const struct mcp_tool *tool)
{
	json_t *properties =
		json_pack("{s:{s:s, s:[s, s, s, s, s, s, s, s, s]}, s:{s:s}}", "outcome", "type", "string",
			  "enum", "ok", "nonzero_exit", "timed_out", "limit", "denied", "pending_approval",
			  "canceled", "uncertain", "error", "summary", "type", "string");

	json_object_update_new(properties, json_loads(tool->fields, 0, NULL));
	return json_pack("{s:s, s:o, s:[s, s]}", "type", "object", "properties", properties, "required",
			 "outcome", "summary");
}

static json_t *tool_describe(const struct mcp_tool *tool)
{
	return json_pack("{s:s, s:s, s:s, s:o, s:o*, s:{s:s, s:b, s:b, s:b, s:b}}", "name", tool->name,
			 "title", tool->title, "description", tool->description, "inputSchema",
			 tool_input_schema(tool), "outputSchema",
			 tool->fields ? tool_output_schema(tool) : NULL, "annotations", "title", tool->title,
			 "readOnlyHint", !tool->writes, "destructiveHint", tool->writes, "idempotentHint",
			 !tool->writes || tool->is_idempotent, "openWorldHint",
			 tool->run == bash_run || tool->run == follow_run);
}

json_t *tools_list(const struct mcp_session *session)
{
	json_t *list = json_array();

	for (size_t i = 0; i < COUNT_OF(tools); i++) {
		if (session->may_write || !tools[i].writes || tools[i].serves_viewers)
			json_array_append_new(list, tool_describe(&tools[i]));
	}
	return json_pack("{s:o}", "tools", list);
}

const struct mcp_tool *tool_find(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(tools); i++) {
		if (strcmp(tools[i].name, name) == 0)
			return &tools[i];
	}
	return NULL;
}

/* A new reference, or NULL if it has another type. As in JSON Schema, 2.0 is a whole number. */
static json_t *argument_convert(enum mcp_type type, json_t *value)
{
	double number = json_number_value(value), least = type == MCP_POSITIVE ? 1 : -INTEGER_MAX;

	switch (type) {
	case MCP_TEXT:
		return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value)
			       ? json_incref(value)
			       : NULL;
	case MCP_FLAG:
		return json_is_boolean(value) ? value : NULL;
	case MCP_NUMBER:
		return json_is_number(value) ? json_incref(value) : NULL;
	default:
		if (!json_is_number(value) || number < least || number > INTEGER_MAX ||
		    number != (double)(json_int_t)number)
			return NULL;
		return json_integer((json_int_t)number);
	}
}

/* Models and hosts often send a number or a flag as a string. An empty one gives null. */
static json_t *argument_unquote(enum mcp_type type, json_t *value)
{
	const char *text = json_string_value(value);

	if (type == MCP_TEXT || !text)
		return json_incref(value);
	if (json_string_length(value) == 0)
		return json_null();
	if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
		return json_boolean(strcasecmp(text, "true") == 0);
	return json_loadb(text, json_string_length(value), JSON_DECODE_ANY, NULL) ?: json_incref(value);
}

static int arguments_check_names(const struct mcp_tool *tool, const json_t *given, struct fault *fault)
{
	const json_t *value;
	const char *name;

	json_object_foreach ((json_t *)given, name, value) {
		const struct mcp_argument *argument = tool->arguments;

		while (argument->name && strcmp(argument->name, name) != 0)
			argument++;
		if (argument->name)
			continue;
		fault_say(fault, -EINVAL, "%s has no argument \"%.64s\"", tool->name, name);
		for (argument = tool->arguments; argument->name; argument++) {
			size_t used = strlen(fault->text);

			snprintf(fault->text + used, sizeof(fault->text) - used, "%s %s",
				 argument == tool->arguments ? "; it takes" : ",", argument->name);
		}
		return fault->code;
	}
	return 0;
}

/* Copies the arguments into checked, but for those that are null. */
static int arguments_check(const struct mcp_tool *tool, const json_t *given, json_t *checked,
			   struct fault *fault)
{
	if (arguments_check_names(tool, given, fault) < 0)
		return fault->code;
	for (const struct mcp_argument *argument = tool->arguments; argument->name; argument++) {
		AUTO(json_decref)
		json_t *value = argument_unquote(argument->type, json_object_get(given, argument->name));

		if (!value || json_is_null(value)) {
			if (argument->is_required)
				return fault_say(fault, -EINVAL, "%s is missing", argument->name);
		} else if (json_object_set_new(checked, argument->name,
					       argument_convert(argument->type, value)) < 0) {
			return fault_say(fault, -EINVAL, "%s must be %s", argument->name,
					 types[argument->type].words);
		}
	}
	return 0;
}

void tool_run(struct mcp_request *request, const json_t *arguments)
{
	const struct mcp_tool *tool = request->tool;
	struct fault fault;

	request->arguments = json_object();
	if (tool->writes && !tool->serves_viewers && !request->session->may_write)
		request_say(request, "denied", NULL, "Denied: a viewer's token can't use %s.", tool->name);
	else if (arguments_check(tool, arguments, request->arguments, &fault) < 0)
		request_fail(request, &fault);
	else
		tool->run(request);
}
