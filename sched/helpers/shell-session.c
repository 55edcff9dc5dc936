#include "sched/helpers/shell-session.h"

#include <stdio.h>
#include <stdlib.h>

#include "sched/receipts/prelude-end.h"

/*
 * All is on one line, which keeps the command's line numbers. It runs after the command, whose functions and
 * options are still in force. Where the prelude has failed, there is nothing to compare the variables with.
 */
static const char recorder[] =
	"declare -A _workfs_had; "
	"_workfs_write() ( builtin set +aeu; _workfs_lines=(); _workfs_names=(); "
	"((${#_workfs_had[@]} == 0)) || builtin mapfile -t _workfs_names < <(builtin compgen -e); "
	"for _workfs_name in \"${_workfs_names[@]}\"; do "
	"builtin test \"${_workfs_had[$_workfs_name]}\" = \"=${!_workfs_name}\" || "
	"_workfs_lines+=(\"$_workfs_name=${!_workfs_name}\"); "
	"builtin unset '_workfs_had[$_workfs_name]'; done; "
	"_workfs_lines+=(\"${!_workfs_had[@]}\" \"PWD=$PWD\"); "
	"_workfs_lines=(\"${_workfs_lines[@]//\\%/%25}\"); "
	"builtin printf '%s\\n' '' '{' \"${_workfs_lines[@]//$'\\n'/%0A}\" '}' >>\"$_workfs_file\" ); "
	"_workfs_end() { local _workfs_status=$?; [[ ! -f $_workfs_file ]] || _workfs_write || "
	"builtin echo \"workfs: the session's folder and variables could not be written to $_workfs_file\"; "
	"_workfs_file=; return $_workfs_status; }; "
	"trap '{ _workfs_end; } 2>/dev/null' EXIT; ";

static const char baseline[] = " mapfile -t _workfs_names < <(compgen -e); "
			       "for _workfs_name in \"${_workfs_names[@]}\"; do "
			       "_workfs_had[$_workfs_name]==${!_workfs_name}; done; eval -- '";

bool shell_session_is_id(const char *text)
{
	return strlen(text) == SESSION_ID_SIZE - 1 && !text[strspn(text, "0123456789abcdef")];
}

char *shell_session_wrap(const char *id, const char *script)
{
	const char *command = prelude_skip(script);
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;
	fprintf(stream, "_workfs_file=" SESSIONS_FOLDER "/%s; %s%.*s%s", id, recorder,
		command > script ? (int)(command - script) - 1 : 0, script, baseline);
	for (; *command; command++) {
		if (*command == '\'')
			fputs("'\\'", stream);
		fputc(*command, stream);
	}
	/* The command may have replaced the trap. */
	fputs("'; { _workfs_end; } 2>/dev/null", stream);
	if (ferror(stream) | fclose(stream)) {
		free(text);
		return NULL;
	}
	return text;
}
