#include "sched/policy/arguments.h"

#include <ctype.h>

#include "base/glob.h"
#include "sched/policy/wrappers.h"
#include "sched/shell/words.h"

/* What a short option can be. Any other character, such as a slash, belongs to a value. */
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789#:?@%+!$&^~"
/* A longer word of letters that are not known may well be one option, as -verbose is. */
#define CLUSTER_SIZE_MAX 4

enum {
	OPTIONS_FIRST = 1 << 0, /* its own options end at the first operand */
	NO_CLUSTERS = 1 << 1,   /* a word with one dash is one option */
	MANY_OPERANDS = 1 << 2, /* it treats them all alike */
};

/* A row need not be complete. An option that it lacks is read as one of an unknown program. */
struct syntax {
	const char *programs, *subcommand;
	unsigned flags;
	const char *shorts, *longs; /* as in struct options */
	const char *synonyms;       /* words: a letter, and those that it stands for */
	const char *finals;         /* letters whose value ends the program's own options */
};

static const struct syntax unknown = { "", NULL, 0, "", "", "", "" };

static const struct syntax syntaxes[] = {
	{ "apt apt-get", NULL, 0, "qyo:t:", "quiet=q yes=y option=o no-install-recommends", "", "" },
	{ "aws", NULL, 0, "", "profile: region: output: endpoint-url: debug", "", "" },
	{ "bash sh dash zsh ksh", NULL, OPTIONS_FIRST, "abcefhiklmnprstuvxo:O:", "login=l norc noprofile", "",
	  "" },
	{ "cargo", NULL, 0, "qvC:Z:p:", "quiet=q verbose=v offline locked frozen color: config: package=p",
	  "", "" },
	{ "cat dd rmdir shred tee touch", NULL, MANY_OPERANDS, "", "", "", "" },
	{ "chmod chown chgrp", NULL, 0, "cfhvHLPR",
	  "changes=c silent=f quiet=f verbose=v recursive=R preserve-root no-preserve-root reference:", "",
	  "" },
	{ "cp", NULL, 0, "abdfilnprRsuvxHLPTS:t:", "archive=a force=f recursive=r target-directory=t", "Rr",
	  "" },
	{ "curl", NULL, 0, "#012346fiksvILOSA:b:d:F:H:o:T:u:x:X:",
	  "insecure=k location=L silent=s data=d form=F header=H output=o upload-file=T user=u request=X", "",
	  "" },
	{ "docker", NULL, OPTIONS_FIRST, "Dc:H:l:", "debug=D context=c host=H log-level=l config:", "", "" },
	{ "docker", "compose", 0, "p:", "project-name=p file: profile: env-file:", "", "" },
	{ "docker", "run", 0, "ditPe:p:u:v:w:",
	  "detach=d interactive=i tty=t rm privileged env=e publish=p user=u volume=v workdir=w name:", "",
	  "" },
	{ "find java go gcc g++ cc clang ffmpeg kill openssl terraform", NULL, NO_CLUSTERS, "", "", "", "" },
	{ "gh", NULL, 0, "R:", "repo=R", "", "" },
	{ "git", NULL, OPTIONS_FIRST, "pPC:c:",
	  "paginate=p no-pager=P bare no-replace-objects no-optional-locks literal-pathspecs git-dir: "
	  "work-tree: namespace: attr-source: config-env:",
	  "", "" },
	{ "git", "add rm", MANY_OPERANDS, "Afnpqruv", "all=A force=f dry-run=n update=u cached", "", "" },
	{ "git", "branch", 0, "acCdDfmMqrvu:", "all=a copy=c delete=d force=f move=m set-upstream-to=u",
	  "Ccf Ddf Mmf", "" },
	{ "git", "checkout", 0, "fmpqb:B:", "force=f merge=m patch=p quiet=q", "", "" },
	{ "git", "clean", 0, "dfinqxXe:", "force=f interactive=i dry-run=n quiet=q exclude=e", "", "" },
	{ "git", "commit", 0, "aeinopqsvc:C:F:m:t:S::u::",
	  "all=a no-verify=n patch=p quiet=q signoff=s verbose=v amend message=m file=F author: date:", "",
	  "" },
	{ "git", "push", 0, "dfnquvo:",
	  "delete=d force=f dry-run=n quiet=q set-upstream=u verbose=v push-option=o all tags mirror "
	  "force-with-lease no-verify",
	  "", "" },
	{ "grep", NULL, 0, "cEFhHilnoqrRsvwA:B:C:e:f:m:", "recursive=r regexp=e file=f", "", "" },
	{ "helm", NULL, 0, "n:f:", "namespace=n values=f kube-context: kubeconfig: debug", "", "" },
	{ "kubectl oc", NULL, 0, "Al:n:o:s:",
	  "all-namespaces=A all selector=l namespace=n output=o server=s context: cluster: kubeconfig: as:",
	  "", "" },
	{ "make", NULL, MANY_OPERANDS, "BiknsC:f:j::", "directory=C file=f jobs=j dry-run=n silent=s", "",
	  "" },
	{ "mv", NULL, 0, "bfinuvTS:t:", "force=f target-directory=t", "", "" },
	{ "node", NULL, OPTIONS_FIRST, "e:p::r:", "eval=e print=p require=r", "", "" },
	{ "npm", NULL, 0, "DfgqsyC:w:",
	  "save-dev=D force=f global=g quiet=q silent=s yes=y prefix=C workspace=w registry: loglevel:", "",
	  "" },
	{ "pip pip3*", NULL, 0, "qvUc:e:i:r:t:",
	  "quiet=q verbose=v upgrade=U constraint=c editable=e index-url=i requirement=r target=t user "
	  "no-cache-dir isolated",
	  "", "" },
	{ "python python2* python3*", NULL, OPTIONS_FIRST, "bBdEiIOPqsSuvxc:m:W:X:", "", "", "cm" },
	{ "rm", NULL, MANY_OPERANDS, "dfiIrRv",
	  "dir=d force=f recursive=r verbose=v interactive one-file-system preserve-root no-preserve-root",
	  "Rr", "" },
	{ "sed", NULL, 0, "nrsuzEe:f:i::", "quiet=n expression=e file=f in-place=i", "rE", "" },
};

/* What the next word is, going by the one before. */
enum expectation {
	EXPECT_ANYTHING,
	EXPECT_PERHAPS_VALUE,
	EXPECT_VALUE,
};

struct reader {
	const char *program;
	struct syntax syntax;
	enum option_owner owner;
	enum expectation expects;
	bool is_at_end;   /* of the options, by "--" */
	bool is_doubtful; /* that "--", or the option whose value is expected, may itself be a value */
	bool is_finished; /* with the program's own options */
};

static struct syntax syntax_find(const char *program, const char *subcommand)
{
	const struct wrapper *wrapper;
	struct syntax syntax = unknown;

	for (const struct syntax *row = syntaxes; row < syntaxes + COUNT_OF(syntaxes); row++) {
		if (!subcommand == !row->subcommand && name_is_in(program, row->programs) &&
		    (!subcommand || name_is_in(subcommand, row->subcommand)))
			return *row;
	}
	if (!subcommand && (wrapper = wrapper_find(program))) {
		syntax.shorts = wrapper->shorts;
		syntax.longs = wrapper->longs;
		syntax.flags = OPTIONS_FIRST;
	}
	return syntax;
}

static letter_set letter_bit(const struct syntax *syntax, char letter)
{
	letter_set letters = 0;

	for (const char *at = syntax->synonyms; *at; at += strcspn(at, " "), at += *at == ' ')
		for (size_t i = 1; *at == letter && at[i] && at[i] != ' '; i++)
			letters |= letter_set_of(at[i]);
	return letters ?: letter_set_of(letter);
}

static enum expectation read_long(const struct syntax *syntax, struct argument *option)
{
	enum expectation expects = EXPECT_PERHAPS_VALUE;

	for (const char *entry = syntax->longs; *entry;
	     entry += strcspn(entry, " "), entry += *entry == ' ') {
		size_t size = strcspn(entry, " =:");
		letter_set letter = entry[size] == '=' ? letter_bit(syntax, entry[size + 1]) : 0;

		if (size > option->name_size && !strncmp(entry, option->name, option->name_size))
			option->doubtful |= letter;
		if (!glob_wildcards_match(option->name, option->name_size, entry, size, WILDCARD))
			continue;
		option->letters |= letter;
		if (memchr(option->name, WILDCARD, option->name_size))
			continue;
		option->is_known = true;
		expects = EXPECT_ANYTHING;
		if (entry[size] == ':' || (letter && letter_colons(syntax->shorts, entry[size + 1]) == 1))
			expects = EXPECT_VALUE;
	}
	if (option->is_known)
		option->doubtful = 0;
	return option->value.text ? EXPECT_ANYTHING : expects;
}

/* The letter at name[at] takes a value, which is the rest of the word if there is any. */
static enum expectation read_valued_letter(struct reader *reader, struct argument *option, size_t at)
{
	const char *rest = option->name + at + 1;

	reader->is_finished |= strchr(reader->syntax.finals, option->name[at]) != NULL;
	option->name_size = at + 1;
	if (*rest) {
		option->value = word_after(option->word, at + 2 + (*rest == '='));
		return EXPECT_ANYTHING;
	}
	if (letter_colons(reader->syntax.shorts, option->name[at]) != 1)
		return EXPECT_ANYTHING;
	/* The letter may itself be the value of an unknown one before it. */
	return option->is_known ? EXPECT_VALUE : EXPECT_PERHAPS_VALUE;
}

/* -20 is more likely a number than -2 and -0. */
static bool is_in_number(const char *name, size_t at)
{
	return isdigit((unsigned char)name[at]) &&
	       (isdigit((unsigned char)name[at + 1]) || (at > 0 && isdigit((unsigned char)name[at - 1])));
}

static enum expectation read_letters(struct reader *reader, struct argument *option)
{
	size_t size = strspn(option->name, LETTERS), certain = word_certain_size(option->word) - 1;
	bool is_short;

	if (size > certain)
		size = certain;
	is_short = size <= CLUSTER_SIZE_MAX && !option->name[size];
	option->is_known = option->is_cluster = true;
	for (size_t i = 0; i < size; i++) {
		int colons = letter_colons(reader->syntax.shorts, option->name[i]);
		bool is_number = colons < 0 && is_in_number(option->name, i);

		option->last_letter = letter_bit(&reader->syntax, option->name[i]);
		if ((option->is_known || is_short) && !is_number)
			option->letters |= option->last_letter;
		else
			option->doubtful |= option->last_letter;
		option->is_known &= colons >= 0;
		option->is_cluster &= !is_number;
		if (colons > 0)
			return read_valued_letter(reader, option, i);
	}
	if (size == 0 || size < option->name_size)
		option->is_known = option->is_cluster = false;
	return option->is_known || option->value.text ? EXPECT_ANYTHING : EXPECT_PERHAPS_VALUE;
}

static void read_option(struct reader *reader, struct argument *option)
{
	const struct shell_word *word = option->word;
	size_t dashes = word->text[1] == '-' ? 2 : 1;

	option->kind = ARGUMENT_OPTION;
	option->is_long = dashes == 2 || (reader->syntax.flags & NO_CLUSTERS);
	option->name = word->text + dashes;
	option->name_size = strcspn(option->name, "=");
	if (option->name[option->name_size])
		option->value = word_after(word, dashes + option->name_size + 1);
	if (word_is(word, "--")) {
		reader->is_at_end = true;
		return;
	}
	reader->expects = option->is_long ? read_long(&reader->syntax, option) : read_letters(reader, option);
	option->owner = reader->owner == OWNER_PROGRAM && !option->is_known ? OWNER_ANY : reader->owner;
	option->may_be_option |= dashes + option->name_size > word_certain_size(word);
}

static void finish_own_options(struct reader *reader, const struct argument *argument)
{
	const struct shell_word *word = argument->word;
	bool is_certain = word_is_known(word) && !argument->may_be_value && !strchr(word->text, WILDCARD);

	reader->syntax = syntax_find(reader->program, word->text);
	reader->owner = is_certain ? OWNER_SUBCOMMAND : OWNER_ANY;
}

static bool looks_like_option(const struct shell_word *word)
{
	return word->text[0] == '-' && word->text[1];
}

/* Fills in what it would be as an option, and leaves the reader as it is. */
static void read_doubtful(struct reader reader, struct argument *argument)
{
	argument->is_doubtful = true;
	if (looks_like_option(argument->word))
		read_option(&reader, argument);
	argument->kind = ARGUMENT_OPERAND;
}

static void read_argument(struct reader *reader, struct argument *argument)
{
	const struct shell_word *word = argument->word;
	enum expectation expected = reader->expects;

	reader->expects = EXPECT_ANYTHING;
	argument->follows_end = reader->is_at_end;
	argument->may_be_option = !reader->is_at_end && word->splits && !word->number;
	if (reader->is_doubtful && (expected == EXPECT_VALUE || reader->is_at_end))
		read_doubtful(*reader, argument);
	if (expected == EXPECT_VALUE) {
		argument->kind = ARGUMENT_VALUE;
	} else if (!reader->is_at_end && looks_like_option(word)) {
		read_option(reader, argument);
		/* find reads its expression after "--" too. */
		reader->is_doubtful = expected == EXPECT_PERHAPS_VALUE ||
				      (reader->is_at_end && !strcmp(reader->program, "find"));
	} else {
		argument->may_be_value = expected == EXPECT_PERHAPS_VALUE;
		argument->may_be_option |=
			!reader->is_at_end && word->computed && !word->number && word->known == 0;
		argument->is_among_many = reader->syntax.flags & MANY_OPERANDS;
		reader->is_finished = true;
		if (argument->may_be_option)
			reader->expects = EXPECT_PERHAPS_VALUE;
	}
	if (reader->owner == OWNER_PROGRAM && reader->is_finished && reader->expects != EXPECT_VALUE)
		finish_own_options(reader, argument);
}

void arguments_read(const char *program, const struct shell_word *words, size_t count, struct argument *ret)
{
	struct reader reader = { .program = program, .syntax = syntax_find(program, NULL) };

	if (reader.syntax.flags & OPTIONS_FIRST)
		reader.owner = OWNER_PROGRAM;
	for (size_t i = 0; i < count; i++) {
		ret[i] = (struct argument){ .word = &words[i] };
		read_argument(&reader, &ret[i]);
	}
}
