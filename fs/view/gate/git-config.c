#include "fs/view/gate/git-config.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/cleanup.h"
#include "fs/view/common/git-names.h"

#define HEADING                                                                                              \
	"# Until you edit this file, workfs copies the harmless settings of " GIT_CONFIG_STORED " here. "
#define DIGEST_SIZE 16
#define HEADING_SIZE (sizeof(HEADING) - 1 + DIGEST_SIZE + 1)
#define BOM "\xef\xbb\xbf"

/*
 * Both sides share the index, but see different owners. Git that takes that for a change skips its check for
 * an edit in the second of the last "add", and writes an index that hides the edit from the job.
 */
#define FIXED_SETTINGS "[core]\n\tcheckStat = minimal\n"

/* Each key has a space on both sides. */
static const struct {
	const char *section;
	bool has_subsection;
	const char *keys, *url_keys;
} kept[] = {
	{ "core", false,
	  " repositoryformatversion bare filemode symlinks ignorecase precomposeunicode autocrlf eol"
	  " trustctime logallrefupdates sparsecheckout sparsecheckoutcone ",
	  "" },
	{ "extensions", false,
	  " objectformat compatobjectformat refstorage relativeworktrees preciousobjects ", "" },
	{ "index", false, " sparse ", "" },
	{ "user", false, " name email ", "" },
	{ "gc", false, " auto ", "" },
	{ "maintenance", false, " auto ", "" },
	{ "repack", false, " writebitmaps ", "" },
	{ "remote", true, " fetch ", " url pushurl " },
	{ "branch", true, " merge ", " remote " },
	{ "submodule", true, " active ", " url " },
};

/* These run nothing either, but trusted git does without them. */
static const char *const inert[][2] = {
	{ "core", " checkstat safecrlf whitespace " },
	{ "i18n", " commitencoding " },
	{ "merge", " conflictstyle " },
	{ "pull", " ff rebase " },
	{ "push", " default " },
	{ "remote", " tagopt " },
};

struct word {
	char text[GIT_CONFIG_TEXT_MAX + 1];
	size_t size;
	bool is_bad; /* too long, malformed, or with a control character */
};

struct parser {
	const char *at, *end;
	struct word section, subsection, key, value;
	bool is_section_written;
};

static void word_cut(struct word *word, size_t size)
{
	word->size = size;
	word->text[size] = 0;
}

static void word_reset(struct word *word)
{
	word_cut(word, 0);
	word->is_bad = false;
}

static void word_add(struct word *word, int c)
{
	if (word->size == GIT_CONFIG_TEXT_MAX || (iscntrl(c) && c != '\t')) {
		word->is_bad = true;
		return;
	}
	word->text[word->size] = (char)c;
	word_cut(word, word->size + 1);
}

/* CRLF and the end of the text both count as a newline. */
static int peek(struct parser *parser)
{
	if (parser->end - parser->at >= 2 && memcmp(parser->at, "\r\n", 2) == 0)
		parser->at++;
	return parser->at < parser->end ? (unsigned char)*parser->at : '\n';
}

static int next(struct parser *parser)
{
	int c = peek(parser);

	parser->at += parser->at < parser->end;
	return c;
}

static bool take(struct parser *parser, int c)
{
	return peek(parser) == c && next(parser) == c;
}

static void skip_blanks(struct parser *parser)
{
	while (isblank(peek(parser)))
		next(parser);
}

static void skip_to_newline(struct parser *parser)
{
	while (peek(parser) != '\n')
		next(parser);
}

static void read_name(struct parser *parser, struct word *word)
{
	word_reset(word);
	while (isalnum(peek(parser)) || peek(parser) == '-')
		word_add(word, tolower(next(parser)));
}

/* What follows the bracket of [section], [section "subsection"] or [section.subsection]. */
static void read_section(struct parser *parser)
{
	parser->is_section_written = false;
	read_name(parser, &parser->section);
	word_reset(&parser->subsection);
	if (take(parser, '.'))
		read_name(parser, &parser->subsection);
	skip_blanks(parser);
	if (take(parser, '"')) {
		while (peek(parser) != '\n' && !take(parser, '"')) {
			take(parser, '\\');
			word_add(&parser->subsection, next(parser));
		}
	}
	if (!take(parser, ']'))
		parser->section.is_bad = true;
}

static void read_escape(struct parser *parser)
{
	int c = next(parser);

	if (c == '\\' || c == '"')
		word_add(&parser->value, c);
	else if (c == 't')
		word_add(&parser->value, '\t');
	else if (c != '\n')
		parser->value.is_bad = true;
}

static void read_value(struct parser *parser)
{
	struct word *value = &parser->value;
	bool is_quoted = false;
	size_t trimmed_size = 0;

	skip_blanks(parser);
	while (peek(parser) != '\n') {
		int c = next(parser);

		if (!is_quoted && (c == '#' || c == ';'))
			break;
		if (c == '"')
			is_quoted = !is_quoted;
		else if (c == '\\')
			read_escape(parser);
		else
			word_add(value, c);
		if (is_quoted || !isblank(c))
			trimmed_size = value->size;
	}
	word_cut(value, trimmed_size);
	value->is_bad |= is_quoted;
}

static void read_setting(struct parser *parser)
{
	read_name(parser, &parser->key);
	word_reset(&parser->value);
	skip_blanks(parser);
	if (take(parser, '='))
		read_value(parser);
	else if (peek(parser) == '\n')
		word_cut(&parser->value, snprintf(parser->value.text, sizeof(parser->value.text), "true"));
	else
		parser->value.is_bad = true;
	skip_to_newline(parser);
}

static bool list_has(const char *list, const char *word, size_t size)
{
	for (const char *at = list; (at = strchr(at, ' ')); at++)
		if (size && strncmp(at + 1, word, size) == 0 && at[size + 1] == ' ')
			return true;
	return false;
}

/* For NAME::ADDRESS, and for a scheme that it doesn't know, git runs the program git-remote-NAME. */
static bool url_is_plain(const char *url)
{
	size_t size = strcspn(url, ":/[");

	if (url[0] == '-' || strncmp(url + size, "::", 2) == 0)
		return false;
	return strncmp(url + size, "://", 3) != 0 || list_has(" https http ssh git file ", url, size);
}

static bool setting_is_kept(const struct parser *parser)
{
	const struct word *key = &parser->key;

	if (parser->section.is_bad || parser->subsection.is_bad || key->is_bad || parser->value.is_bad)
		return false;
	for (size_t i = 0; i < COUNT_OF(kept); i++) {
		if (strcmp(kept[i].section, parser->section.text) != 0 ||
		    kept[i].has_subsection != (parser->subsection.size > 0))
			continue;
		return list_has(kept[i].keys, key->text, key->size) ||
		       (list_has(kept[i].url_keys, key->text, key->size) && url_is_plain(parser->value.text));
	}
	return false;
}

static int put(struct buffer *out, const char *text)
{
	return buffer_append(out, text, strlen(text));
}

static int put_quoted(struct buffer *out, const struct word *word)
{
	int r = put(out, " \"");

	for (const char *at = word->text; r == 0 && *at; at++) {
		if (*at == '"' || *at == '\\')
			r = put(out, "\\");
		r = r ?: buffer_append(out, at, 1);
	}
	return r ?: put(out, "\"");
}

static int put_setting(struct parser *parser, struct buffer *out)
{
	if (!parser->is_section_written &&
	    (put(out, "[") < 0 || put(out, parser->section.text) < 0 ||
	     (parser->subsection.size && put_quoted(out, &parser->subsection) < 0) || put(out, "]\n") < 0))
		return -ENOMEM;
	parser->is_section_written = true;
	if (put(out, "\t") < 0 || put(out, parser->key.text) < 0 || put(out, " =") < 0 ||
	    put_quoted(out, &parser->value) < 0)
		return -ENOMEM;
	return put(out, "\n");
}

static void heading_make(const char *body, size_t size, char heading[HEADING_SIZE + 1])
{
	uint64_t digest = body && size ? XXH64(body, size, 0) : 0;

	snprintf(heading, HEADING_SIZE + 1, HEADING "%016" PRIx64 "\n", digest);
}

static struct parser parser_start(const char *text, size_t size)
{
	bool has_bom = size >= strlen(BOM) && memcmp(text, BOM, strlen(BOM)) == 0;

	return (struct parser){ .at = text + (has_bom ? strlen(BOM) : 0), .end = text + size };
}

/* False at the end. */
static bool read_next_setting(struct parser *parser)
{
	while (parser->at < parser->end) {
		if (isspace(peek(parser))) {
			next(parser);
		} else if (take(parser, '[')) {
			read_section(parser);
		} else if (!isalpha(peek(parser))) {
			skip_to_newline(parser);
		} else {
			read_setting(parser);
			return true;
		}
	}
	return false;
}

static bool setting_is_inert(const struct parser *parser)
{
	for (size_t i = 0; i < COUNT_OF(inert); i++)
		if (strcmp(inert[i][0], parser->section.text) == 0)
			return list_has(inert[i][1], parser->key.text, parser->key.size);
	return false;
}

bool git_config_is_harmless(const char *text, size_t size)
{
	struct parser parser = parser_start(text, size);

	while (read_next_setting(&parser))
		if (!setting_is_kept(&parser) && !setting_is_inert(&parser))
			return false;
	return true;
}

int git_config_filter(const char *text, size_t size, struct buffer *ret)
{
	struct parser parser = parser_start(text, size);
	AUTO(buffer_clear) struct buffer body = { 0 };
	char heading[HEADING_SIZE + 1];

	if (put(&body, FIXED_SETTINGS) < 0)
		return -ENOMEM;
	/* Stops while the heading and the longest setting would still fit. */
	while (buffer_size(&body) < GIT_CONFIG_MAX - 5 * GIT_CONFIG_TEXT_MAX && read_next_setting(&parser))
		if (setting_is_kept(&parser) && put_setting(&parser, &body) < 0)
			return -ENOMEM;
	heading_make(buffer_front(&body), buffer_size(&body), heading);
	return put(ret, heading) ?: buffer_append(ret, buffer_front(&body), buffer_size(&body));
}

bool git_config_is_generated(const char *text, size_t size)
{
	char heading[HEADING_SIZE + 1];

	if (size < HEADING_SIZE)
		return false;
	heading_make(text + HEADING_SIZE, size - HEADING_SIZE, heading);
	return memcmp(text, heading, HEADING_SIZE) == 0;
}
