/* Git's own options, and the options with which it and a few other programs run a command. */
#include <ctype.h>
#include <stdio.h>

#include "sched/judge/judge-private.h"

#define GIT_FLAGS                                                                                            \
	"-P -p --no-pager --paginate --bare --no-replace-objects --no-optional-locks --no-lazy-fetch "       \
	"--no-advice --literal-pathspecs --glob-pathspecs --noglob-pathspecs --icase-pathspecs "             \
	"--git-dir=* --work-tree=* --namespace=* --attr-source=*"
#define GIT_VALUED "-C -c --git-dir --work-tree --namespace --attr-source --config-env"
#define GIT_QUERIES "-v -h --version --help --exec-path --html-path --man-path --info-path"
#define HARMLESS_SETTINGS                                                                                    \
	"user.name=* user.email=* author.* committer.* color.* advice.* log.* status.* column.* gc.auto=* "  \
	"init.defaultbranch=* safe.directory=* core.quotepath=* core.autocrlf=* core.filemode=* "            \
	"core.abbrev=* core.pager= core.pager=cat core.editor=true core.editor=: commit.gpgsign=false "      \
	"tag.gpgsign=false pull.rebase=* pull.ff=* merge.ff=* merge.conflictstyle=* diff.renames=* "         \
	"diff.noprefix=* diff.algorithm=* protocol.version=*"

static const struct {
	const char *program, *subcommands; /* NULL: it has none */
	const char *letters, *longs;
	const char *verb; /* a word that does the same */
} runners[] = {
	{ "git", "clone", "uc", "upload-pack config template", NULL },
	{ "git", "fetch pull ls-remote fetch-pack", "", "upload-pack exec", NULL },
	{ "git", "push send-pack archive", "", "receive-pack exec", NULL },
	{ "git", "rebase", "x", "exec", NULL },
	{ "git", "difftool", "x", "extcmd", NULL },
	{ "git", "grep", "O", "open-files-in-pager", NULL },
	{ "git", "bisect", "", "", "run" },
	{ "git", "submodule", "", "", "foreach" },
	{ "git", "filter-branch", "",
	  "setup env-filter tree-filter index-filter parent-filter msg-filter commit-filter tag-name-filter",
	  NULL },
	{ "rg", NULL, "", "pre hostname-bin", NULL },
	{ "rsync", NULL, "e", "rsh rsync-path", NULL },
	{ "sort", NULL, "", "compress-program", NULL },
	{ "split", NULL, "", "filter", NULL },
	{ "tar", NULL, "IF",
	  "to-command use-compress-program checkpoint-action rsh-command info-script new-volume-script",
	  NULL },
	{ "zip", NULL, "", "unzip-command", "-TT" },
};

static void ask_option(struct judge *judge, const struct command *cmd, const struct shell_word *word)
{
	char why[128];

	snprintf(why, sizeof(why), "\"%.64s\" can change what runs", word->text);
	judge_ask(judge, cmd->part, why);
}

static bool setting_is_harmless(const struct shell_word *word)
{
	char text[128] = "";
	size_t i = 0;

	for (; i < word->known && i < sizeof(text) - 2; i++)
		text[i] = (char)tolower((unsigned char)word->text[i]);
	/* What is not known matches only an open ending. */
	if (word->text[i])
		text[i] = '?';
	return name_is_in(text, HARMLESS_SETTINGS);
}

size_t judge_git_options(struct judge *judge, const struct command *cmd)
{
	size_t at = 1;

	while (at < cmd->count && cmd->words[at].text[0] == '-' &&
	       !name_is_in(cmd->words[at].text, GIT_QUERIES)) {
		const struct shell_word *word = &cmd->words[at++], *value;

		if (!name_is_in(word->text, GIT_VALUED) || at == cmd->count) {
			if (!name_is_in(word->text, GIT_FLAGS) || word_spreads(word))
				ask_option(judge, cmd, word);
			continue;
		}
		value = &cmd->words[at++];
		if (word_spreads(value) || word_is(word, "--config-env") ||
		    (word_is(word, "-c") && !setting_is_harmless(value)))
			ask_option(judge, cmd, value);
	}
	return at;
}

/* A long option may be shortened, and a letter may follow others. */
static bool option_is_among(const char *text, const char *letters, const char *longs)
{
	size_t size = strcspn(text, "=");

	if (text[0] != '-')
		return false;
	if (text[1] != '-')
		return strpbrk(text, letters) != NULL;
	for (; *longs; longs += strcspn(longs, " "), longs += *longs == ' ') {
		if (size > 2 && size - 2 <= strcspn(longs, " ") && !strncmp(longs, text + 2, size - 2))
			return true;
	}
	return false;
}

void judge_running_options(struct judge *judge, const struct command *cmd)
{
	const char *name = basename(cmd->words[0].text);

	for (size_t i = 0; i < COUNT_OF(runners) && cmd->count > 1; i++) {
		if (strcmp(runners[i].program, name) != 0 ||
		    (runners[i].subcommands && !name_is_in(cmd->words[1].text, runners[i].subcommands)))
			continue;
		for (size_t k = 1; k < cmd->count && !word_is(&cmd->words[k], "--"); k++) {
			const struct shell_word *word = &cmd->words[k];

			if (option_is_among(word->text, runners[i].letters, runners[i].longs) ||
			    (runners[i].verb && word_is(word, runners[i].verb)))
				ask_option(judge, cmd, word);
		}
	}
}
