/* Programs that run a command which their arguments name. */
#include <stdio.h>

#include "sched/policy/judge.h"

#define SHELLS "bash sh dash ash rbash ksh mksh zsh"
#define FIND_RUNNERS "-exec -execdir -ok -okdir"
#define FIND_TESTS                                                                                           \
	"-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -printf -fprint "    \
	"-fprint0 -fls -newer* -samefile -user -group -type -perm -size"

enum {
	NEEDS_RULE = 1 << 0,   /* it does more than start the command in some manner */
	ASSIGNS = 1 << 1,      /* NAME=value may come before the command */
	JOINS = 1 << 2,        /* the command's words are joined into a script, unless with -x */
	TAKES_SCRIPT = 1 << 3, /* -c SCRIPT may stand where the command would */
	ONLY_SCRIPT = 1 << 4,  /* it runs that or a shell, and operands are no command */
	MOVES = 1 << 5,        /* the command may start in another folder */
};

struct wrapper {
	const char *name;
	unsigned flags;
	unsigned operands;   /* before the command */
	const char *queries; /* letters with which it runs nothing */
	const char *shorts, *longs;
};

static const struct wrapper wrappers[] = {
	{ "busybox", 0, 0, "", "", "list list-full help" },
	{ "chroot", NEEDS_RULE | MOVES, 1, "", "", "groups: userspec: skip-chdir" },
	{ "chrt", 0, 1, "pm", "abdfimoprRvT:P:D:",
	  "all-tasks batch deadline fifo idle other rr reset-on-fork verbose max=m pid=p sched-runtime: "
	  "sched-period: sched-deadline:" },
	{ "doas", NEEDS_RULE, 0, "CL", "C:Lnsu:", "" },
	{ "env", ASSIGNS, 0, "", "i0vu:C:S:a:",
	  "ignore-environment null debug unset=u chdir=C split-string=S argv0=a block-signal default-signal "
	  "ignore-signal list-signal-handling" },
	{ "fakeroot", NEEDS_RULE, 0, "", "ui:s:b:", "unknown-is-real fd-base:" },
	{ "flock", TAKES_SCRIPT, 1, "", "sexunoFw:E:",
	  "shared exclusive unlock nonblock nonblocking nb close no-fork verbose wait: timeout: "
	  "conflict-exit-code:" },
	{ "ionice", 0, 0, "pPu", "c:n:p:P:u:t", "class: classdata: ignore pid=p pgid=P uid=u" },
	{ "ltrace", NEEDS_RULE, 0, "", "bcCfiLrStTa:A:e:F:l:n:o:p:s:u:x:", "output:" },
	{ "nice", 0, 0, "", "n:0123456789", "adjustment:" },
	{ "nohup", 0, 0, "", "", "" },
	{ "nsenter", NEEDS_RULE | MOVES, 0, "", "at:m::u::i::n::p::C::U::T::S:G:r::w::W:FZ",
	  "all target: mount uts ipc net pid cgroup user time setuid: setgid: preserve-credentials root wd "
	  "no-fork" },
	{ "prlimit", 0, 0, "p", "c::d::e::f::i::l::m::n::q::r::s::t::u::v::x::y::p:o:",
	  "core data nice fsize sigpending memlock rss nofile msgqueue rtprio stack cpu nproc as locks "
	  "rttime pid=p" },
	{ "runuser", NEEDS_RULE | TAKES_SCRIPT | MOVES, 0, "", "u:g:G:c:flmpP",
	  "user: group: command=c login" },
	{ "script", NEEDS_RULE | ONLY_SCRIPT, 0, "",
	  "aefqc:E:B:I:O:T:m:o:t::", "append return flush quiet command=c" },
	{ "setpriv", NEEDS_RULE, 0, "d", "d",
	  "dump=d nnp no-new-privs clear-groups keep-groups init-groups reset-env groups: inh-caps: "
	  "ambient-caps: bounding-set: ruid: euid: reuid: rgid: egid: regid: securebits: pdeathsig:" },
	{ "setsid", 0, 0, "", "cfw", "ctty fork wait" },
	{ "stdbuf", 0, 0, "", "i:o:e:", "input: output: error:" },
	{ "strace", NEEDS_RULE, 0, "", "AcCdDfFiknqrtTvwxyYzZa:b:e:I:o:O:p:P:s:S:u:U:X:",
	  "follow-forks summary-only trace: output: string-limit:" },
	{ "su", NEEDS_RULE | ONLY_SCRIPT | MOVES, 0, "", "g:G:c:flmpP",
	  "group: command=c session-command=c login" },
	{ "sudo", NEEDS_RULE | ASSIGNS | MOVES, 0, "elvK", "AbBEeHiKklnNPSsvC:D:g:h:p:R:r:t:T:U:u:",
	  "background preserve-env set-home login shell non-interactive stdin edit=e list=l validate=v user: "
	  "group: chdir: prompt:" },
	{ "taskset", 0, 1, "p", "acp", "all-tasks cpu-list pid=p" },
	{ "time", 0, 0, "", "apqvf:o:", "append portability quiet verbose format: output:" },
	{ "timeout", 0, 1, "", "fpvk:s:", "foreground preserve-status verbose kill-after: signal:" },
	{ "toybox", 0, 0, "", "", "long" },
	{ "unshare", NEEDS_RULE | MOVES, 0, "", "muinpCTUfrcR:w:S:G:",
	  "mount uts ipc net pid cgroup time user fork kill-child mount-proc map-root-user map-current-user "
	  "map-auto keep-caps map-user: map-group: propagation: setgroups: root: wd: setuid: setgid:" },
	{ "valgrind", NEEDS_RULE, 0, "", "qvs",
	  "quiet verbose tool leak-check show-leak-kinds track-origins error-exitcode log-file" },
	{ "watch", JOINS, 0, "", "bcegptwxd::n:q:",
	  "beep color errexit chgexit precise no-title no-wrap differences exec=x interval: equexit:" },
	{ "xargs", 0, 0, "", "0oprtxa:d:E:e::I:i::L:l::n:P:s:",
	  "null open-tty interactive no-run-if-empty verbose exit show-limits eof max-lines=l replace=i "
	  "arg-file: delimiter: max-args: max-procs: max-chars:" },
};

/* What a wrapper's options said. */
struct wrapping {
	const struct wrapper *wrapper;
	struct step inner;
	struct shell_word script, marker;
	bool is_query, is_direct;
};

/* Judges the command, taking each word that holds the marker as not known from there on. */
static void judge_with_marker(struct judge *judge, const struct step *step, const char *marker, bool spreads)
{
	AUTO(free) struct shell_word *words = calloc(step->count + 1, sizeof(*words));
	struct step marked = *step;

	judge_check_memory(judge, words);
	for (size_t i = 0; words && i < step->count; i++) {
		const char *at = strstr(step->words[i].text, marker);

		words[i] = step->words[i];
		if (!at)
			continue;
		words[i].computed |= SHELL_PARAMETER;
		words[i].number = false;
		words[i].splits |= spreads;
		if (words[i].known > (size_t)(at - words[i].text))
			words[i].known = (size_t)(at - words[i].text);
	}
	marked.words = words;
	if (words)
		judge_step(judge, &marked);
}

/* Judges the command of the -exec at words[at], and returns where it ends. */
static size_t judge_find_runner(struct judge *judge, const struct step *step, size_t at)
{
	const struct shell_word *words = step->words;
	struct step inner = step_from(step, at + 1);
	size_t end = at + 1;

	while (end < step->count && !word_is(&words[end], ";") &&
	       !(word_is(&words[end], "+") && word_is(&words[end - 1], "{}")))
		end++;
	inner.count = end - at - 1;
	inner.has_more = false;
	if (strstr(words[at].text, "dir"))
		inner.folder = NULL;
	judge_with_marker(judge, &inner, "{}", end < step->count && word_is(&words[end], "+"));
	return end;
}

static void judge_find(struct judge *judge, const struct step *step)
{
	bool is_unsure = step->has_more, saw_computed = false;

	for (size_t i = 1; i < step->count; i++)
		is_unsure |= step->words[i].splits && !step->words[i].number;
	for (size_t i = 1; i < step->count; i++) {
		const struct shell_word *word = &step->words[i];

		if (word->computed)
			saw_computed = true;
		else if (name_is_in(word->text, FIND_RUNNERS))
			i = judge_find_runner(judge, step, i);
		else if (name_is_in(word->text, FIND_TESTS))
			i++;
		else if (name_is_in(word->text, "; +"))
			is_unsure |= saw_computed;
	}
	if (is_unsure)
		judge_ask(judge, step->part, "words that are not known before it runs could hold -exec");
}

static void judge_xargs(struct judge *judge, struct wrapping *wrapping)
{
	struct shell_word echo = word_literal("echo");
	struct step inner = wrapping->inner;

	if (inner.count == 0 && !inner.has_more) {
		inner.words = &echo;
		inner.count = 1;
	}
	inner.input = NULL;
	inner.has_more |= !wrapping->marker.text;
	if (wrapping->marker.computed)
		judge_ask(judge, inner.part, "the text that xargs replaces is not known before it runs");
	if (wrapping->marker.text)
		judge_with_marker(judge, &inner, wrapping->marker.text, false);
	else
		judge_step(judge, &inner);
}

/* env -S puts the string's words in its own place. Without backslashes, it splits much as the shell does. */
static void judge_split_string(struct judge *judge, const struct step *rest, const struct shell_word *string)
{
	AUTO(shell_script_free) struct shell_script *script = NULL;
	AUTO(free) struct shell_word *words = NULL;
	AUTO(free) char *source = NULL;
	const struct shell_command *command;
	struct step step = *rest;
	struct fault fault;
	int size = asprintf(&source, "env %s", string->text);

	if (size < 0)
		source = NULL;
	judge_check_memory(judge, source);
	if (!judge_spend(judge, rest, size > SHELL_SIZE_MAX ? SIZE_MAX : (size_t)size))
		return;
	judge_check_memory(judge, shell_parse(source, (size_t)size, &script, &fault) >= 0);
	if (!script || string->computed || strpbrk(string->text, "\\\n;&|<>(){`") || script->error.cause)
		judge_ask(judge, rest->part, "it is not known how env splits that string");
	if (!script || script->command_count == 0)
		return;
	command = &script->commands[0];
	step.count += command->word_count;
	words = calloc(step.count + 1, sizeof(*words));
	judge_check_memory(judge, words);
	for (size_t i = 0; words && i < step.count; i++)
		words[i] = i < command->word_count ? command->words[i] : rest->words[i - command->word_count];
	step.words = words;
	if (words)
		judge_step(judge, &step);
}

/* Judges the command that follows any NAME=value. */
static void judge_assigning(struct judge *judge, struct step inner)
{
	AUTO(free) struct binding *bindings = calloc(inner.count + 1, sizeof(*bindings));
	size_t count = 0;

	judge_check_memory(judge, bindings);
	if (inner.count > 0 && word_is(&inner.words[0], "-"))
		inner = step_from(&inner, 1);
	for (; bindings && inner.count > 0 && count < JUDGE_ENV_MAX && !judge->failed;
	     inner = step_from(&inner, 1)) {
		const struct shell_word *word = &inner.words[0];
		size_t size = strcspn(word->text, "=");
		struct shell_word value;
		char name[256];

		if (size >= word->known)
			break;
		if (word->splits)
			judge_ask(judge, inner.part,
				  "a value without quotes may become several words, and so a command");
		snprintf(name, sizeof(name), "%.*s", (int)size, word->text);
		value = word_after(word, size + 1);
		judge_assignment(judge, inner.part, name, &value);
		bindings[count] = (struct binding){ binding_text(name, &value), inner.bindings };
		judge_check_memory(judge, bindings[count].text);
		inner.bindings = &bindings[count++];
	}
	judge_step(judge, &inner);
	while (count > 0)
		free((char *)bindings[--count].text);
}

static void wrapping_note(struct wrapping *wrapping, int letter, const struct shell_word *value)
{
	const struct wrapper *wrapper = wrapping->wrapper;
	bool is_env = !strcmp(wrapper->name, "env");

	wrapping->is_query |= strchr(wrapper->queries, letter) != NULL;
	wrapping->is_direct |= letter == 'x';
	if (is_env ? letter == 'S' : letter == 'c' && (wrapper->flags & (TAKES_SCRIPT | ONLY_SCRIPT)))
		wrapping->script = *value;
	if ((is_env && letter == 'C') || (wrapper->flags & MOVES))
		wrapping->inner.folder = NULL;
	if (!strcmp(wrapper->name, "xargs") && strchr("Ii", letter))
		wrapping->marker = value->text ? *value : word_literal("{}");
}

static void wrapping_read(struct judge *judge, const struct step *step, struct wrapping *wrapping)
{
	const struct wrapper *wrapper = wrapping->wrapper;
	struct options options = { judge, step, wrapper->shorts, wrapper->longs, .at = 1 };
	struct step *inner = &wrapping->inner;
	int letter;

	do {
		while (!wrapping->script.text && (letter = options_next(&options)))
			wrapping_note(wrapping, letter, &options.value);
	} while ((wrapper->flags & ONLY_SCRIPT) && !wrapping->script.text && ++options.at < step->count);
	*inner = step_from(inner, options.at);
	for (unsigned i = 0; i < wrapper->operands && inner->count > 0; i++) {
		if (word_spreads(&inner->words[0]))
			judge_ask(judge, step->part,
				  "a value without quotes may become several words, and so a command");
		*inner = step_from(inner, 1);
	}
	if ((wrapper->flags & TAKES_SCRIPT) && inner->count > 1 &&
	    name_is_in(inner->words[0].text, "-c --command"))
		wrapping->script = inner->words[1];
}

static bool judge_wrapped(struct judge *judge, const struct step *step, const struct wrapper *wrapper)
{
	struct wrapping wrapping = { .wrapper = wrapper, .inner = *step };
	const struct step *inner = &wrapping.inner;
	bool is_xargs = !strcmp(wrapper->name, "xargs");

	wrapping_read(judge, step, &wrapping);
	if (wrapping.is_query)
		return false;
	if (wrapper->flags & MOVES)
		wrapping.inner.folder = NULL;
	if (is_xargs)
		judge_xargs(judge, &wrapping);
	else if (wrapping.script.text && !strcmp(wrapper->name, "env"))
		judge_split_string(judge, inner, &wrapping.script);
	else if (wrapping.script.text)
		judge_words_as_script(judge, inner, &wrapping.script, 1);
	else if (wrapper->flags & ONLY_SCRIPT)
		judge_ask(judge, step->part, "the script that it runs is not known before it runs");
	else if ((wrapper->flags & JOINS) && !wrapping.is_direct && !inner->has_more)
		judge_words_as_script(judge, inner, inner->words, inner->count);
	else if (wrapper->flags & ASSIGNS)
		judge_assigning(judge, *inner);
	else
		judge_step(judge, inner);
	return !(wrapper->flags & NEEDS_RULE) && step_is_standard(judge, step) &&
	       (is_xargs || wrapping.script.text || inner->count > 0);
}

static const struct wrapper *wrapper_find(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
		if (!strcmp(wrappers[i].name, name))
			return &wrappers[i];
	}
	return NULL;
}

bool wrapper_find_options(const char *name, const char **ret_shorts, const char **ret_longs)
{
	const struct wrapper *wrapper = wrapper_find(name);

	if (!wrapper)
		return false;
	*ret_shorts = wrapper->shorts;
	*ret_longs = wrapper->longs;
	return true;
}

bool judge_wrapper(struct judge *judge, const struct step *step)
{
	const char *name = basename(step->words[0].text);
	const struct wrapper *wrapper = wrapper_find(name);

	if (step->count == 2 && name_is_in(step->words[1].text, "--help --version"))
		return false;
	if (name_is_in(name, SHELLS))
		judge_shell(judge, step);
	if (!strcmp(name, "find"))
		judge_find(judge, step);
	return wrapper && judge_wrapped(judge, step, wrapper);
}
