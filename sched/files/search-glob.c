#include "sched/files/search-glob.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define BRACES_MAX 64

static char *case_fold(const struct search_glob *glob, char *text)
{
	for (char *at = text; glob->ignores_case && *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

/* The first of stops that is not quoted, in brackets, or in inner braces; or else the end. */
static const char *syntax_find(const char *at, const char *stops)
{
	for (int depth = 0; *at && (depth > 0 || !strchr(stops, *at)); at++) {
		if (at[0] == '\\' && at[1])
			at++;
		else if (at[0] == '[' && at[1] && strchr(at + 2, ']'))
			at = strchr(at + 2, ']');
		else
			depth += (*at == '{') - (*at == '}' && depth > 0);
	}
	return at;
}

/* One without a slash, or with one only at its end, is for names at any depth. */
static int choice_add(struct search_glob *glob, const char *text, struct fault *fault)
{
	const char *slash = strchr(text, '/');
	char *whole;

	if (glob->count == SEARCH_GLOB_CHOICES_MAX)
		return fault_say(fault, -EINVAL, "the glob has more than %d alternatives",
				 SEARCH_GLOB_CHOICES_MAX);
	if (asprintf(&whole, "%s%s%s", slash && slash[1] ? "" : "**/",
		     strncmp(text, "./", 2) == 0 ? text + 2 : text,
		     text[0] && text[strlen(text) - 1] == '/' ? "**" : "") < 0)
		return fault_set(fault, -ENOMEM, "read the glob");
	glob->texts[glob->count] = case_fold(glob, whole);
	if (!glob_compile(whole, &glob->choices[glob->count++]))
		return fault_say(fault, -EINVAL, "the glob has more than %d names", GLOB_NAMES_MAX);
	return 0;
}

static int braces_expand(struct search_glob *glob, const char *text, int depth, struct fault *fault)
{
	const char *open = syntax_find(text, "{"), *close = *open ? syntax_find(open + 1, "}") : open;

	if (!*open)
		return choice_add(glob, text, fault);
	if (!*close)
		return fault_say(fault, -EINVAL, "the glob has a { without its }");
	if (depth == BRACES_MAX)
		return fault_say(fault, -EINVAL, "the glob has more than %d pairs of braces", BRACES_MAX);
	for (const char *start = open + 1, *end; start <= close; start = end + 1) {
		char choice[SEARCH_GLOB_BYTES_MAX + 1];

		end = syntax_find(start, ",}");
		snprintf(choice, sizeof(choice), "%.*s%.*s%s", (int)(open - text), text, (int)(end - start),
			 start, close + 1);
		if (braces_expand(glob, choice, depth + 1, fault) < 0)
			return fault->code;
	}
	return 0;
}

int search_glob_parse(const char *text, bool ignores_case, struct search_glob *glob, struct fault *fault)
{
	glob->is_negated = text[0] == '!';
	glob->ignores_case = ignores_case;
	if (strlen(text) > SEARCH_GLOB_BYTES_MAX)
		return fault_say(fault, -EINVAL, "the glob has more than %d bytes", SEARCH_GLOB_BYTES_MAX);
	return braces_expand(glob, text + glob->is_negated, 0, fault);
}

void auto_search_glob_clear(struct search_glob *glob)
{
	while (glob->count > 0)
		free(glob->texts[--glob->count]);
}

/* What a negated glob matches is left out with all that is beneath it. */
static bool path_walk(const struct search_glob *glob, const char *path, bool goes_on)
{
	char folded[2 * PATH_MAX];

	snprintf(folded, sizeof(folded), "%s", path);
	case_fold(glob, folded);
	for (const struct glob *choice = glob->choices; choice < glob->choices + glob->count; choice++) {
		uint64_t state = glob_start(choice);

		for (const char *name = folded; *name; name += strspn(name, "/")) {
			state = glob_step(choice, state, name);
			if (glob->is_negated && glob_accepts(choice, state))
				return false;
			name += strcspn(name, "/");
		}
		if (!glob->is_negated && (goes_on ? state != 0 : glob_accepts(choice, state)))
			return true;
	}
	return glob->is_negated || glob->count == 0;
}

bool search_glob_matches(const struct search_glob *glob, const char *path)
{
	return path_walk(glob, path, false);
}

bool search_glob_enters(const struct search_glob *glob, const char *path)
{
	return path_walk(glob, path, true);
}

/* Whatever the two syntaxes might read differently becomes a star. */
char *search_glob_outline(const struct search_glob *glob, size_t choice)
{
	const char *name = strrchr(glob->texts[choice], '/');
	char *outline;
	size_t size = 0;

	name = name ? name + 1 : glob->texts[choice];
	if (glob->is_negated || !name[0] || strchr(glob->texts[choice], '['))
		return strdup("*");
	outline = calloc(4 * strlen(name) + 1, 1);
	for (; outline && *name; name++) {
		unsigned char byte = (unsigned char)*name;

		if (glob->ignores_case && islower(byte))
			size += sprintf(outline + size, "[%c%c]", byte, toupper(byte));
		else if (isalnum(byte) || strchr("._-", byte))
			outline[size++] = (char)byte;
		else if (size == 0 || outline[size - 1] != '*')
			outline[size++] = '*';
	}
	return outline;
}
