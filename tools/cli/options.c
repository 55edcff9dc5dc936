/* Every option, and how its value becomes a parameter. */
#include <stdint.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/size.h"
#include "tools/bench/bench.h"
#include "tools/cli/args.h"

#define DIGITS "0123456789"
#define DIGITS_MAX 15 /* a double holds that many exactly */

static int param_set(json_t *params, const char *param, json_t *value)
{
	return json_object_set_new(params, param, value) < 0 ? -ENOMEM : 0;
}

static int convert_flag(json_t *params, const char *param, const char *text)
{
	(void)text;
	return param_set(params, param, json_true());
}

static int convert_bytes(json_t *params, const char *param, const char *text)
{
	return param_set(params, param, jsonx_bytes(text));
}

/* The number that the digits before the character end spell, or -1. */
static int64_t whole_number(const char *text, char end)
{
	size_t digits = strspn(text, DIGITS);

	return digits > 0 && digits <= DIGITS_MAX && text[digits] == end ? strtoll(text, NULL, 10) : -1;
}

static int convert_count(json_t *params, const char *param, const char *text)
{
	int64_t count = whole_number(text, 0);

	return count < 0 ? -EINVAL : param_set(params, param, json_integer(count));
}

static int convert_offset(json_t *params, const char *param, const char *text)
{
	int64_t count = whole_number(text + (text[0] == '-'), 0);

	return count < 0 ? -EINVAL : param_set(params, param, json_integer(text[0] == '-' ? -count : count));
}

static int convert_mode(json_t *params, const char *param, const char *text)
{
	size_t digits = strspn(text, "01234567");

	if (digits == 0 || digits > 4 || text[digits])
		return -EINVAL;
	return param_set(params, param, json_integer(strtol(text, NULL, 8)));
}

static int convert_any(json_t *params, const char *param, const char *text)
{
	(void)text;
	return param_set(params, param, json_string("*"));
}

static int convert_size(json_t *params, const char *param, const char *text)
{
	int64_t bytes = size_parse(text);

	return bytes < 0 ? -EINVAL : param_set(params, param, json_integer(bytes));
}

static int convert_seconds(json_t *params, const char *param, const char *text)
{
	size_t whole = strspn(text, DIGITS), fraction;

	if (text[whole] != '.')
		return convert_count(params, param, text);
	fraction = strspn(text + whole + 1, DIGITS);
	if (whole + fraction == 0 || whole > DIGITS_MAX || text[whole + 1 + fraction])
		return -EINVAL;
	return param_set(params, param, json_real(strtod(text, NULL)));
}

static int convert_deadline(json_t *params, const char *param, const char *text)
{
	double seconds = strtod(text, NULL);

	return seconds >= 0.1 && seconds <= 600 ? convert_seconds(params, param, text) : -EINVAL;
}

static int convert_rounds(json_t *params, const char *param, const char *text)
{
	int64_t count = whole_number(text, 0);

	return count >= 1 && count <= BENCH_ROUNDS_MAX ? convert_count(params, param, text) : -EINVAL;
}

static int convert_files(json_t *params, const char *param, const char *text)
{
	int64_t count = whole_number(text, 0);

	return count >= 1 && count <= 1000000 ? convert_count(params, param, text) : -EINVAL;
}

static int convert_large(json_t *params, const char *param, const char *text)
{
	int64_t bytes = size_parse(text);

	return bytes >= 128 << 10 && bytes <= INT64_C(64) << 30 ? convert_size(params, param, text) : -EINVAL;
}

static int convert_life(json_t *params, const char *param, const char *text)
{
	static const char units[] = "smhd";
	static const int64_t seconds[] = { 1, 60, 3600, 86400 };
	const char *end = text + strspn(text, DIGITS), *unit = strchr(units, *end | 0x20);
	int64_t count = whole_number(text, *end);

	if (strcasecmp(text, "never") == 0)
		return param_set(params, param, json_integer(0));
	if (count <= 0 || !unit || end[1] || count > 36500 * seconds[3] / seconds[unit - units])
		return -EINVAL;
	return param_set(params, param, json_integer(count * seconds[unit - units]));
}

static int convert_owner(json_t *params, const char *param, const char *text)
{
	int64_t uid = whole_number(text, ':');
	int64_t gid = uid < 0 ? -1 : whole_number(strchr(text, ':') + 1, 0);

	if (gid < 0)
		return -EINVAL;
	if (param_set(params, param, json_integer(uid)) < 0)
		return -ENOMEM;
	return param_set(params, "gid", json_integer(gid));
}

static int convert_item(json_t *params, const char *param, const char *text)
{
	if (!json_object_get(params, param) && param_set(params, param, json_array()) < 0)
		return -ENOMEM;
	return json_array_append_new(json_object_get(params, param), jsonx_bytes(text)) < 0 ? -ENOMEM : 0;
}

/* -EEXIST: the name was given before. */
static int convert_pair(json_t *params, const char *param, const char *text)
{
	size_t size = strcspn(text, "=");
	json_t *pairs;

	if (size == 0 || !text[size] || !jsonx_is_utf8(text, size))
		return -EINVAL;
	if (!json_object_get(params, param) && param_set(params, param, json_object()) < 0)
		return -ENOMEM;
	pairs = json_object_get(params, param);
	if (json_object_getn(pairs, text, size))
		return -EEXIST;
	return json_object_setn_new(pairs, text, size, jsonx_bytes(text + size + 1)) < 0 ? -ENOMEM : 0;
}

const struct option_spec option_specs[OPTION_COUNT] = {
	[OPTION_SCRIPT] = { "-c", "SCRIPT", "run SCRIPT with bash", "script", convert_bytes, NULL },
	[OPTION_TIMEOUT] = { "--timeout", "SECONDS", "kill the job when it has run this long",
			     "timeout_seconds", convert_seconds, "a number of seconds, such as 30 or 0.5" },
	[OPTION_KEY] = { "--key", "KEY", "run once: the same key again gives the first job's result", "key",
			 convert_bytes, NULL },
	[OPTION_PARALLEL] = { "--parallel", NULL, "run beside the context's other jobs, not after them",
			      "parallel", convert_flag, NULL },
	[OPTION_DETACH] = { "--detach", NULL, "print the job's id and return at once", "detach", convert_flag,
			    NULL },
	[OPTION_BACKGROUND] = { "--background", NULL, "run for hours, beside other jobs; print the job's id",
				"background", convert_flag, NULL },
	[OPTION_TTY] = { "--tty", NULL, "give the job a terminal; Ctrl-] d detaches", "tty", convert_flag,
			 NULL },
	[OPTION_CWD] = { "--cwd", "DIR", "start in this folder of the context", "cwd", convert_bytes, NULL },
	[OPTION_END] = { "--end", NULL, "then end the job's input", "end", convert_flag, NULL },
	[OPTION_ATTACH] = { .name = "--attach", .help = "stream its output, and exit as exec would" },
	[OPTION_ALWAYS] = { "--always", NULL, "stop asking about it, in every folder of this context",
			    "always", convert_flag, NULL },
	[OPTION_FOLLOW] = { .name = "--follow", .help = "print output as it comes, until the job has ended" },
	[OPTION_STDIN] = { "--stdin", NULL, "pass standard input to the job", "stdin", convert_flag, NULL },
	[OPTION_STATELESS] = { "--stateless", NULL, "leave nothing on the volume; ID is optional",
			       "stateless", convert_flag, NULL },
	[OPTION_QUOTA] = { "--quota", "SIZE", "limit its bytes: 500M, 10G...; 0 for no limit", "quota_bytes",
			   convert_size, SIZE_FORM },
	[OPTION_INODES] = { "--inodes", "N", "limit its files and folders; 0 for no limit", "quota_inodes",
			    convert_count, "a whole number" },
	[OPTION_TTL_DAYS] = { "--ttl-days", "N", "remove it after N days without use; 0 for never",
			      "ttl_days", convert_count, "a whole number of days" },
	[OPTION_KEEP_MOUNTS] = { "--keep-mounts", NULL, "leave the mounts running, for the next daemon",
				 "keep_mounts", convert_flag, NULL },
	[OPTION_READ_ONLY] = { "--read-only", NULL, "refuse every change", "read_only", convert_flag, NULL },
	[OPTION_OWNER] = { "--owner", "UID:GID", "show files as this user's and group's", "uid",
			   convert_owner, "two numbers, such as 1000:1000" },
	[OPTION_SECOND_MOUNT] = { "--second-mount", "DIR", "also try locks and visibility against this mount",
				  "second_mount", convert_bytes, NULL },
	[OPTION_DEADLINE] = { "--deadline", "SECONDS", "fail if the checks take longer (default 20)",
			      "deadline_seconds", convert_deadline, "a number of seconds from 0.1 to 600" },
	[OPTION_ROUNDS] = { "--rounds", "N", "do everything N times (default 5)", "rounds", convert_rounds,
			    "a whole number from 1 to 100" },
	[OPTION_FILES] = { "--files", "N", "the files in the tree (default 500)", "files", convert_files,
			   "a whole number from 1 to 1000000" },
	[OPTION_SIZE] = { "--size", "SIZE", "the large file (default 32M)", "size_bytes", convert_large,
			  "a size from 128K to 64G" },
	[OPTION_REPORT] = { "--report", "FILE", "write the JSON here (default workfs-bench.json)", "report",
			    convert_bytes, NULL },
	[OPTION_CHART] = { "--chart", "FILE", "write the SVG here (default workfs-bench.svg)", "chart",
			   convert_bytes, NULL },
	[OPTION_FROM] = { "--from", "REV", "start the new branch here, not at the repo's HEAD", "from",
			  convert_bytes, NULL },
	[OPTION_BRANCH] = { "--branch", "NAME", "start on this branch", "branch", convert_bytes, NULL },
	[OPTION_DEPTH] = { "--depth", "N", "bring only the last N commits", "depth", convert_count,
			   "a whole number" },
	[OPTION_FILTER] = { "--filter", "SPEC", "make a partial clone, such as blob:none", "filter",
			    convert_bytes, NULL },
	[OPTION_SPARSE] = { "--sparse", "DIR", "check out only this folder; may be repeated", "sparse",
			    convert_item, NULL },
	[OPTION_CARRY] = { "--carry", NULL, "bring the source folder's uncommitted files", "carry",
			   convert_flag, NULL },
	[OPTION_AUTHOR] = { "--author", "WHO", "of its commits: 'Name <email>'; '' for none", "author",
			    convert_bytes, NULL },
	[OPTION_FORCE] = { "--force", NULL, "go ahead although work would be lost", "force", convert_flag,
			   NULL },
	[OPTION_DRY_RUN] = { "--dry-run", NULL, "only say what would be removed", "dry_run", convert_flag,
			     NULL },
	[OPTION_CONTEXT] = { "--context", "ID", "the context that it is for", "context", convert_bytes,
			     NULL },
	[OPTION_ROLE] = { "--role", "ROLE", "viewer, agent (the default) or admin", "role", convert_bytes,
			  NULL },
	[OPTION_NAME] = { "--name", "NAME", "what lists and receipts call it", "name", convert_bytes, NULL },
	[OPTION_EXPIRES] = { "--expires", "TIME", "how long it lasts: 30m, 12h, 90d (the default), never",
			     "expires_seconds", convert_life,
			     "a time such as 45s, 30m, 12h or 90d, up to 36500d, or never" },
	[OPTION_LISTEN] = { .name = "--listen", .value = "ADDRESS:PORT", .help = "listen at this address" },
	[OPTION_TLS_CERT] = { .name = "--tls-cert", .value = "FILE", .help = "use TLS, with this PEM chain" },
	[OPTION_TLS_KEY] = { .name = "--tls-key", .value = "FILE", .help = "the certificate's PEM key" },
	[OPTION_OFFSET] = { "--offset", "N", "start at this byte; in a file, -N counts from the end",
			    "offset", convert_offset, "a whole number" },
	[OPTION_STDERR_OFFSET] = { "--stderr-offset", "N", "start standard error at this byte",
				   "stderr_offset", convert_count, "a whole number" },
	[OPTION_LENGTH] = { "--length", "SIZE", "read at most this much", "length", convert_size, SIZE_FORM },
	[OPTION_MODE] = { "--mode", "OCTAL", "its permissions, such as 755", "mode", convert_mode,
			  "an octal mode, such as 644" },
	[OPTION_PARENTS] = { "--parents", NULL, "make the missing folders above it", "parents", convert_flag,
			     NULL },
	[OPTION_IF_MATCH] = { "--if-match", "ETAG", "only if the file still has this etag", "if_match",
			      convert_bytes, NULL },
	[OPTION_CREATE] = { "--create", NULL, "only if the file does not exist", "if_none_match", convert_any,
			    NULL },
	[OPTION_OLD] = { "--old", "TEXT", "the exact text to replace", "old", convert_bytes, NULL },
	[OPTION_NEW] = { "--new", "TEXT", "what takes its place", "new", convert_bytes, NULL },
	[OPTION_ALL] = { "--all", NULL, "replace every match", "all", convert_flag, NULL },
	[OPTION_IN] = { "--in", "PATH", "search this folder or file", "path", convert_bytes, NULL },
	[OPTION_GLOB] = { "--glob", "GLOB", "only names, or with a slash paths, that match", "glob",
			  convert_bytes, NULL },
	[OPTION_REGEX] = { "--regex", NULL, "PATTERN is a Perl-style regular expression", "regex",
			   convert_flag, NULL },
	[OPTION_IGNORE_CASE] = { "--ignore-case", NULL, "letter case does not count", "ignore_case",
				 convert_flag, NULL },
	[OPTION_NO_IGNORE] = { "--no-ignore", NULL, "also search ignored and large files", "no_ignore",
			       convert_flag, NULL },
	[OPTION_CONTEXT_LINES] = { "--context-lines", "N", "show this many lines around each match",
				   "context_lines", convert_count, "a whole number" },
	[OPTION_LIMIT] = { "--limit", "N", "give at most this many", "limit", convert_count,
			   "a whole number" },
	[OPTION_CURSOR] = { "--cursor", "TEXT", "go on where an earlier listing stopped", "cursor",
			    convert_bytes, NULL },
	[OPTION_OVERWRITE] = { "--overwrite", NULL, "replace what is at TO", "overwrite", convert_flag,
			       NULL },
	[OPTION_RECURSIVE] = { "--recursive", NULL, "delete a folder with all that it holds", "recursive",
			       convert_flag, NULL },
	[OPTION_CREDENTIAL] = { "--credential", "NAME",
				"use this credential of workfs.json, at its endpoints", "credentials",
				convert_item, NULL },
	[OPTION_ENDPOINT] = { "--endpoint", "PATTERN", "reach this endpoint", "endpoints", convert_item,
			      NULL },
	[OPTION_FILE] = { "--file", "NAME=PATH", "show a copy of PATH as /etc/workfs/granted/NAME", "files",
			  convert_pair, "NAME=PATH" },
	[OPTION_ENV] = { "--env", "NAME=VALUE", "set this variable", "env", convert_pair, "NAME=VALUE" },
	[OPTION_CLEAR] = { .name = "--clear", .help = "forget every step that has ended, for good" },
	[OPTION_SINCE] = { "--since", NULL, "that step and all later ones", "since", convert_flag, NULL },
	[OPTION_STAT] = { "--stat", NULL, "list the files and count their lines, with no patch", "stat",
			  convert_flag, NULL },
	[OPTION_PATH] = { "--path", "PATH", "only this file, folder or glob; may be repeated", "paths",
			  convert_item, NULL },
	[OPTION_WORKTREE] = { "--worktree", "NAME", "this worktree, against where its branch began",
			      "worktree", convert_bytes, NULL },
	[OPTION_VOLUME] = { .name = "--volume",
			    .value = "DIR",
			    .help = "the volume (WORKFS_VOLUME, or ~/.local/share/workfs/volume)" },
	[OPTION_CONFIG] = { .name = "--config",
			    .value = "DIR",
			    .help = "the config folder (WORKFS_CONFIG, or ~/.config/workfs)" },
	[OPTION_JSON] = { .name = "--json", .help = "print JSON" },
	[OPTION_HELP] = { .name = "--help", .help = "describe a command, with examples" },
	[OPTION_VERSION] = { .name = "--version", .help = "print the version" },
};
