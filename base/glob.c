/* Never backtracks further than the last star, so no pattern takes exponential time. */
#include "base/glob.h"

#include <string.h>
#include <wctype.h>

#define BIT(index) ((uint64_t)1 << (index))
#define STRAY_BYTES 0x200000

static bool is_end(const char *at)
{
	return !*at || *at == '/';
}

/* One UTF-8 character, whatever the locale. A byte that starts none stands for itself. */
static uint32_t char_take(const char **at)
{
	const unsigned char *bytes = (const unsigned char *)(*at)++;
	unsigned more = bytes[0] >= 0xf0 ? 3 : bytes[0] >= 0xe0 ? 2 : 1;
	uint32_t code = bytes[0] & (0x3f >> more);

	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc2 || bytes[0] > 0xf4)
		return STRAY_BYTES + bytes[0];
	for (unsigned i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return STRAY_BYTES + bytes[0];
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (more > 1 && code < (more == 2 ? 0x800U : 0x10000U))
		return STRAY_BYTES + bytes[0];
	*at += more;
	return code;
}

static uint32_t literal_take(const char **at)
{
	if (**at == '\\' && !is_end(*at + 1))
		++*at;
	return char_take(at);
}

/* Takes a class such as "[:digit:]", if one is next. */
static wctype_t class_take(const char **at)
{
	char name[8] = "";
	wctype_t class;
	size_t length;

	if (strncmp(*at, "[:", 2) != 0)
		return 0;
	length = strspn(*at + 2, "abcdefghijklmnopqrstuvwxyz");
	if (length >= sizeof(name) || strncmp(*at + 2 + length, ":]", 2) != 0)
		return 0;
	memcpy(name, *at + 2, length);
	class = wctype(name);
	if (class)
		*at += length + 4;
	return class;
}

/* at follows a "[". Returns what follows its "]", or NULL if there is none. */
static const char *set_match(const char *at, uint32_t code, bool *ret)
{
	bool is_negated = *at == '!' || *at == '^', is_member = false;

	at += is_negated;
	for (const char *first = at; *at != ']' || at == first;) {
		wctype_t class = class_take(&at);
		uint32_t low, high;

		if (class) {
			is_member |= code < 0x80 && iswctype(code, class);
			continue;
		}
		if (is_end(at))
			return NULL;
		low = high = literal_take(&at);
		if (at[0] == '-' && at[1] != ']' && !is_end(at + 1)) {
			at++;
			high = literal_take(&at);
		}
		is_member |= low <= code && code <= high;
	}
	*ret = is_member != is_negated;
	return at + 1;
}

/* Takes one element of the pattern, other than a star. */
static bool element_matches(const char **at, uint32_t code)
{
	bool matches = true;
	const char *next = **at == '?' ? *at + 1 : **at == '[' ? set_match(*at + 1, code, &matches) : NULL;

	if (!next)
		return !is_end(*at) && literal_take(at) == code;
	*at = next;
	return matches;
}

/* Only the last star ever needs to take more. */
static bool name_matches(const char *pattern, const char *name)
{
	const char *after_star = NULL, *star_end = NULL;

	while (!is_end(name)) {
		if (*pattern == '*') {
			after_star = ++pattern;
			star_end = name;
		} else if (!element_matches(&pattern, char_take(&name))) {
			if (!after_star)
				return false;
			char_take(&star_end);
			pattern = after_star;
			name = star_end;
		}
	}
	return is_end(pattern + strspn(pattern, "*"));
}

bool glob_compile(const char *pattern, struct glob *ret)
{
	ret->count = 0;
	ret->spans = 0;
	for (const char *at = pattern; *(at += strspn(at, "/")); at = strchrnul(at, '/')) {
		if (ret->count == GLOB_NAMES_MAX)
			return false;
		if (strncmp(at, "**", 2) == 0 && is_end(at + 2))
			ret->spans |= BIT(ret->count);
		ret->names[ret->count++] = at;
	}
	return true;
}

/* Adds the places after each "**", which may stand for no name. */
static uint64_t spans_skip(const struct glob *glob, uint64_t state)
{
	for (uint64_t more = state; more; state |= more)
		more = (more & glob->spans) << 1;
	return state;
}

uint64_t glob_start(const struct glob *glob)
{
	return spans_skip(glob, BIT(0));
}

static uint64_t names_next(const struct glob *glob, uint64_t state)
{
	return state & ~glob->spans & (BIT(glob->count) - 1);
}

uint64_t glob_step(const struct glob *glob, uint64_t state, const char *name)
{
	uint64_t next = state & glob->spans;

	for (uint64_t left = names_next(glob, state); left; left &= left - 1)
		if (name_matches(glob->names[__builtin_ctzll(left)], name))
			next |= BIT(__builtin_ctzll(left) + 1);
	return spans_skip(glob, next);
}

bool glob_accepts(const struct glob *glob, uint64_t state)
{
	return state & BIT(glob->count);
}

static bool is_literal(const char *at)
{
	for (; !is_end(at); literal_take(&at))
		if (strchr("*?[", *at))
			return false;
	return true;
}

bool glob_spells(const struct glob *glob, uint64_t state, const char *name)
{
	for (uint64_t left = names_next(glob, state); left; left &= left - 1) {
		const char *part = glob->names[__builtin_ctzll(left)];

		if (is_literal(part) && name_matches(part, name))
			return true;
	}
	return false;
}

bool glob_meets(const char *pattern, const char *path)
{
	struct glob glob;
	uint64_t state;

	if (!glob_compile(pattern, &glob))
		return true;
	state = glob_start(&glob);
	for (const char *at = path; state && !glob_accepts(&glob, state) && *(at += strspn(at, "/"));
	     at = strchrnul(at, '/'))
		state = glob_step(&glob, state, at);
	return state != 0;
}

bool glob_matches(const char *pattern, const char *path)
{
	struct glob glob;
	uint64_t state;

	if (!glob_compile(pattern, &glob))
		return false;
	state = glob_start(&glob);
	for (const char *at = path; state && *(at += strspn(at, "/")); at = strchrnul(at, '/'))
		state = glob_step(&glob, state, at);
	return glob_accepts(&glob, state);
}

/* The text between two wildcards is taken where it first occurs, which leaves the most for the rest. */
bool glob_wildcards_match(const char *pattern, size_t pattern_size, const char *text, size_t size,
			  char wildcard)
{
	const char *star = memchr(pattern, wildcard, pattern_size), *last, *end;
	size_t head, tail;

	if (!star)
		return pattern_size == size && memcmp(pattern, text, size) == 0;
	last = memrchr(pattern, wildcard, pattern_size);
	head = (size_t)(star - pattern);
	tail = pattern_size - (size_t)(last + 1 - pattern);
	if (head + tail > size || memcmp(pattern, text, head) != 0 ||
	    memcmp(last + 1, text + size - tail, tail) != 0)
		return false;
	end = text + size - tail;
	text += head;
	while (star < last) {
		const char *piece = star + 1;

		star = strchr(piece, wildcard);
		text = memmem(text, (size_t)(end - text), piece, (size_t)(star - piece));
		if (!text)
			return false;
		text += star - piece;
	}
	return true;
}

bool glob_stars_match(const char *pattern, const char *text)
{
	return glob_wildcards_match(pattern, strlen(pattern), text, strlen(text), '*');
}
