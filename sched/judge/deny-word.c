#include "sched/judge/deny-word.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/glob.h"
#include "base/path.h"
#include "fs/context/context.h"

#define FILE_PROGRAMS                                                                                        \
	"rm rmdir unlink shred truncate mv cp ln install rsync chmod chown chgrp touch mkdir tee cat head "  \
	"tail "                                                                                              \
	"less more ls du find"

/* Whether a glob and a pattern agree on what follows their last wildcards. */
static bool endings_agree(const struct shell_word *glob, const struct shell_word *pattern)
{
	for (size_t i = 1; i <= glob->known && i <= pattern->known; i++) {
		char one = glob->text[glob->known - i], other = pattern->text[pattern->known - i];

		if (other == WILDCARD || strchr("*?]", one))
			break;
		if (one != other)
			return false;
	}
	return true;
}

bool word_may_become(const struct shell_word *word, const struct shell_word *wanted)
{
	size_t certain = word_certain_size(word);
	size_t literal = (size_t)(strchrnul(wanted->text, WILDCARD) - wanted->text);
	bool is_pattern = literal < wanted->known;

	if (word_is_known(word))
		return false;
	if (word->number)
		return !wanted->text[strspn(wanted->text, "-0123456789" WILDCARD_TEXT)];
	if (!word->computed && !is_pattern)
		return fnmatch(word->text, wanted->text, FNM_PATHNAME | FNM_NOESCAPE) == 0;
	if (strncmp(word->text, wanted->text, is_pattern && literal < certain ? literal : certain) != 0)
		return false;
	return word->computed || endings_agree(word, wanted);
}

/* An expansion matches as it is typed too, so that a rule can name '$HOME'. */
static enum match spelling_match(const struct shell_word *word, const struct shell_word *wanted)
{
	if (!strcmp(word->text, wanted->text))
		return MATCH_YES;
	if ((!word->computed || ends_in_wildcard(wanted)) &&
	    glob_wildcards_match(wanted->text, wanted->known, word->text, word->known, WILDCARD))
		return MATCH_YES;
	return word_may_become(word, wanted) ? MATCH_MAYBE : MATCH_NO;
}

/*
 * Spells a path without "." and needless slashes, and if climbs without "name/..", as far as it is known. The
 * text needs room for the word's and two more bytes.
 */
static struct shell_word path_tidy(const struct shell_word *word, bool climbs, char *text)
{
	const char *from = word->text, *end = from + word->known;
	size_t root = from[0] == '/', size = root, floor = root;
	struct shell_word tidy = *word;

	text[0] = '/';
	while (word->computed && end > from && end[-1] != '/')
		end--;
	for (size_t length; from < end; from += length + (from + length < end)) {
		bool is_up;

		length = strcspn(from, "/");
		is_up = climbs && length == 2 && !strncmp(from, "..", 2);
		if (length == 0 || (length == 1 && from[0] == '.') || (is_up && root && size == root))
			continue;
		if (is_up && size > floor) {
			for (size--; size > floor && text[size - 1] != '/';)
				size--;
			continue;
		}
		memcpy(text + size, from, length);
		size += length;
		text[size++] = '/';
		if (is_up)
			floor = size;
	}
	if (!word->computed && size > root)
		size--;
	else if (!word->computed && size == 0)
		text[size++] = '.';
	memcpy(text + size, end, strlen(end) + 1);
	tidy.text = text;
	tidy.known = size + (size_t)(word->text + word->known - end);
	return tidy;
}

/* Whether /a/x, ~/x or ../x may be x, from another folder; or "x/$y" may be x, with nothing in $y. */
static bool path_may_lead_to(const struct shell_word *path, const struct shell_word *wanted)
{
	size_t size = wanted->known;

	if (path->computed)
		return path->known == size + 1 && path->text[size] == '/' &&
		       !strncmp(path->text, wanted->text, size);
	if (wanted->text[0] == '/' ||
	    (path->text[0] != '/' && !path->tilde && strncmp(path->text, "../", 3) != 0))
		return false;
	for (const char *slash = path->text; (slash = strchr(slash, '/')); slash++) {
		struct shell_word rest = word_after(path, (size_t)(slash + 1 - path->text));

		/* A pattern would have to be tried on every ending, so only what precedes its wildcard is. */
		size = (size_t)(strchrnul(wanted->text, WILDCARD) - wanted->text);
		if (size > 0 && !strncmp(rest.text, wanted->text, size + !wanted->text[size]))
			return true;
	}
	return false;
}

/* ./x and x/ are x. So is a/../x, unless a is a link. The kernel takes no path that is longer than PATH_MAX.
 */
static enum match path_match(const struct shell_word *word, const struct shell_word *wanted)
{
	enum match match = spelling_match(word, wanted);
	char path_text[PATH_MAX + 2], goal_text[PATH_MAX + 2];
	struct shell_word path, goal;

	if (match == MATCH_YES || word->known == 0 || wanted->known == 0 ||
	    strnlen(word->text, PATH_MAX) == PATH_MAX || strnlen(wanted->text, PATH_MAX) == PATH_MAX ||
	    (!strchr(word->text, '/') && !strchr(wanted->text, '/')))
		return match;
	for (int climbs = 0; climbs < 2; climbs++) {
		path = path_tidy(word, climbs, path_text);
		goal = path_tidy(wanted, climbs, goal_text);
		if ((path.text[0] == '/') == (goal.text[0] == '/') && strcmp(goal.text, WILDCARD_TEXT) != 0)
			match = either(match,
				       both(spelling_match(&path, &goal), climbs ? MATCH_MAYBE : MATCH_YES));
	}
	return either(match, path_may_lead_to(&path, &goal) ? MATCH_MAYBE : MATCH_NO);
}

/* Whether a glob's last name, of that size, spells out nothing but dots, as in * or .[!.]* */
static bool takes_any_name(const char *name, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		const char *end = name[i] == '[' ? memchr(name + i, ']', size - i) : NULL;

		if (end)
			i = (size_t)(end - name);
		else if (!strchr("*?.", name[i]))
			return false;
	}
	return memchr(name, '*', size);
}

/* A glob for all that a folder holds may do to it what naming the folder would. */
enum match word_match(const struct shell_word *word, const struct shell_word *wanted)
{
	enum match match = path_match(word, wanted);
	struct shell_word folder = *word;
	char text[PATH_MAX];
	size_t end = word->known, start;

	if (match != MATCH_NO || !word->glob || word->computed || end >= PATH_MAX)
		return match;
	for (;; end = start, folder.known = start) {
		while (end > 0 && word->text[end - 1] == '/')
			end--;
		for (start = end; start > 0 && word->text[start - 1] != '/';)
			start--;
		if (!takes_any_name(word->text + start, end - start))
			break;
	}
	if (folder.known == word->known)
		return MATCH_NO;
	snprintf(text, sizeof(text), "%.*s", (int)folder.known, word->text);
	folder.text = folder.known > 0 ? text : ".";
	folder.known = strlen(folder.text);
	folder.glob = strpbrk(text, "*?[");
	return both(path_match(&folder, wanted), MATCH_MAYBE);
}

bool program_takes_files(const char *name)
{
	return name_is_in(name, FILE_PROGRAMS);
}

/* Of another program, feature/x may as well be a branch. 777 and u+s are modes. */
bool word_is_path(const struct whereabouts *where, const struct shell_word *word)
{
	const char *text = word->text;

	return name_is_in(text, "/* ./* ../* ~ ~/* $HOME $HOME/*") ||
	       (where->takes_files && !strchr("-" WILDCARD_TEXT, text[0]) && text[strspn(text, "01234567")] &&
		!strpbrk(text, "+="));
}

/* Compares the word as it would be spelled after the folder, which has that size. */
static enum match joined_match(const char *folder, size_t size, const struct shell_word *word,
			       const struct shell_word *wanted)
{
	struct shell_word joined = *word;
	char text[PATH_MAX];

	if (snprintf(text, sizeof(text), "%.*s/%s", (int)size, folder, word->text) >= (int)sizeof(text))
		return MATCH_NO;
	joined.text = text;
	joined.known += size + 1;
	return word_match(&joined, wanted);
}

/* It may be any folder on the way to the wanted path. One that a wildcard follows would make every word ask.
 */
static enum match unknown_folder_match(const struct shell_word *word, const struct shell_word *wanted)
{
	const char *text = wanted->text;

	for (const char *end = strchrnul(text, '/');; end = strchrnul(end + 1, '/')) {
		if (memchr(text, WILDCARD, (size_t)(strchrnul(end + (*end != 0), '/') - text)))
			return MATCH_NO;
		if (joined_match(text, (size_t)(end - text), word, wanted) != MATCH_NO)
			return MATCH_MAYBE;
		if (!*end)
			return MATCH_NO;
	}
}

static enum match known_folder_match(const struct whereabouts *where, const struct shell_word *word,
				     const struct shell_word *wanted)
{
	const char *in_home = path_beneath(wanted->text, "~") ?: path_beneath(wanted->text, "$HOME");
	size_t top_size = strlen(where->workspace) + (wanted->text[0] != '/');
	char text[PATH_MAX], tidy_text[PATH_MAX + 2];
	struct shell_word goal;
	const char *star;

	if (wanted->text[0] == '/')
		snprintf(text, sizeof(text), "%s", wanted->text);
	else
		snprintf(text, sizeof(text), "%s%s/%s", where->workspace, in_home ? "/" CONTEXT_HOME : "",
			 in_home ?: wanted->text);
	goal = word_literal(text);
	goal = path_tidy(&goal, true, tidy_text);
	star = strchr(goal.text, WILDCARD);
	/* Whoever denies every path that starts with "/", "./" or "../" doesn't mean each name in the
	 * workspace. */
	if (star && (size_t)(star - goal.text) <= top_size && path_beneath(where->folder, where->workspace))
		return MATCH_NO;
	return joined_match(where->folder, strlen(where->folder), word, &goal);
}

enum match word_match_from(const struct whereabouts *where, const struct shell_word *word,
			   const struct shell_word *wanted)
{
	enum match match = word_match(word, wanted);

	if (match == MATCH_YES || word->known == 0 || word->text[0] == '/' || word->tilde ||
	    !word_is_path(where, wanted))
		return match;
	return either(match, where->folder && where->workspace ? known_folder_match(where, word, wanted)
							       : unknown_folder_match(word, wanted));
}
