/* Where the words end that api/common/prelude.h puts before a command. They may hold secrets. */
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#define PRELUDE_END "; } || exit;"

static inline bool text_starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static inline bool prelude_begins(const char *text)
{
	return text_starts_with(text, "{ exec 2>&1") || text_starts_with(text, "{ cd '") ||
	       text_starts_with(text, "{ export ");
}

/*
 * The command within a script that prelude_add made. Any other script is all command, unless bash too would
 * read its start as a prelude: a session's job runs the two parts apart, and must run what was judged.
 */
static inline const char *prelude_skip(const char *script)
{
	bool is_quoted = false;

	if (!prelude_begins(script))
		return script;
	for (const char *at = script; *at; at++) {
		if (*at == '\'')
			is_quoted = !is_quoted;
		else if (!is_quoted && *at == '\\' && at[1] == '\'')
			at++;
		else if (!is_quoted && !isalnum((unsigned char)*at) && !strchr(" _=&>{", *at))
			return text_starts_with(at, PRELUDE_END " ") || text_starts_with(at, PRELUDE_END "\n")
				       ? at + strlen(PRELUDE_END " ")
				       : script;
	}
	return script;
}
