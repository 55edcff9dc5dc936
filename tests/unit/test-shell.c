#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "sched/shell/shell.h"
#include "tests/unit/unit.h"

/*
 * A result is written as its commands in [], then f:function, v:variable, h:hazard and !line:column. A
 * computed word is ?, or * if it splits. After a command: | piped, ( subshell, ? conditional, + repeated.
 */
static const struct {
	const char *reason, *script, *expected;
} cases[] = {
	{ "lists", "a 1; b && c || d &\ne", "[a,1][b]([c](?[d](?[e]" },
	{ "pipelines", "! time -p a | b |& time c", "[a]([b]|([time,c]|(" },
	{ "quote removal", "c'u'\"r\"\\l $'\\x41\\101\\u0041\\0z'b ''", "[curl,AAAb,]" },
	{ "a line continues anywhere", "i\\\nf c\\\nurl; then :; fi", "[curl]?[:]?" },
	{ "but not in a comment", "a # b \\\nc d#e", "[a][c,d#e]" },
	{ "quoted text is no command", "a '$(b)' \"\\$(c)\"", "[a,$(b),$(c)]" },
	{ "substitutions", "a $(b) \"`c \\`d\\``\" <(e) >(f)", "[a,*,?,?,?][b]([c,*]([d]([e]([f]|(" },
	{ "case within a substitution", "a $(case x in x) b;; esac)", "[a,*][b](?" },
	{ "defaults", "a ${x:-$(b)} ${x:-'$(c)'} \"${x:-'$(d)'}\"", "[a,*,*,?][b]([d](" },
	{ "$@ splits in quotes", "a \"$@\" \"$*\" \"${x[@]}\"", "[a,*,?,*]" },
	{ "quotes that vanish from a default", "a \"${x:-\"$\"(b)}\" \"${x:-$'\\x24'(b)}\"",
	  "[a,?,?] h:2 h:2 h:2" },
	{ "backquotes in a default", "a \"${x:-\"`\\\"b\\\"`\"}\"", "[a,?][b]( h:2" },
	{ "no subscript after a redirection", "x=1 >f y[ ;a; ]=1", "[x=1 y[ 1>f][a][]=1]" },
	{ "a subscript after coproc", "coproc a b[ #]; c", "[a,b[ #]<glob>]|([c] v:COPROC" },
	{ "a here-document in ((", "((a <<E\nb\nE\n) )", "[a 0>b\n]( !1:1" },
	{ "a comment in $((", "a $((b) # ); c\n)", "[a,*][b]( !1:5" },
	{ "braces", "cu{r,}l {1..3} {a} {} {,}", "[curl,cul,1,2,3,{a},{}]" },
	{ "too many braces", "a {1..257}", "[a,*]" },
	{ "braces that make syntax", "a {$,}{x@P}", "[a,*] h:2" },
	{ "globs and tildes", "a /* '*' [ [a] ~ '~'", "[a,/*<glob>,*,[,[a]<glob>,~<tilde>,~]" },
	{ "assignments", "x=1 y+=$z a b=2", "[x=1 y=? a,b=2]" },
	{ "arrays", "x=(1 [i]=$(a)\n) y[j + 1]=2", "[x=? y=2 ][a]( h:0i h:0j" },
	{ "arrays as arguments", "local x=($(a))", "[local,?][a](" },
	{ "redirections", "2>&1 a <f {v}>g 3 >h", "[a,3 2>1 0>f -1>g 1>h] v:v#" },
	{ "a dash ends >&", ">&-a", "[a 1>-]" },
	{ ">& expands twice", "a >&'$(b)'", "[a 1>$(b)][b]( h:2" },
	{ "a compound's redirections", "{ a; } >$(b)", "[a][ 1>*][b](" },
	{ "here-documents", "a <<'E' <<-F\n$(b)\nE\n\t\\$x\n\tF\nc", "[a 0>$(b)\n 0>$x\n][c]" },
	{ "an unquoted body expands", "a <<E\n'$(b)'\nE", "[a 0>?][b](" },
	{ "a continued delimiter", "a <<EF\nE\\\nF\nb", "[a 0>][b]" },
	{ "a delimiter before )", "x=$(a <<E\nE); b", "[x=? ][a 0>]([b]" },
	{ "functions", "f() { a; }; function g (b); h() (c) &", "[a]?+[b](?+[c](?+ f:f! f:g! f:h" },
	{ "a quoted name defines nothing", "'f'() { a; }", "[a]?+" },
	{ "loops", "for i in 1 {2..999}; do a; done; for j; { b; }", "[a]?+[b]?+ v:i# v:j" },
	{ "coprocesses", "coproc n { a; }; coproc b c", "[a]|([b,c]|( v:COPROC v:n v:COPROC" },
	{ "arithmetic", "((a = b + $c, d++, 16#ff))", " v:a# v:d# h:0c h:0b h:0d" },
	{ "a name put together", "((a$b))", " h:0b h:0" },
	{ "output as arithmetic", "(('$(a)' + $(b)))", "[a]([b]( h:0 h:0" },
	{ "subshells that look like it", "((a); b); c $((d) )", "[a]([b]([c,*][d](" },
	{ "values as code", ": ${!a} ${b@P} ${c:d} ${!e[@]} ${f:=1}", "[:,*,*,*,*,*] v:f# h:1a h:2b h:0d" },
	{ "tests", "[[ $a -eq 1 && ( -v $b || $c == @(x|y) ) && $(d) =~ (a b)|c ]]", "[d]( h:0a h:1b" },
	{ "a quoted subscript", "[[ -v 'x[$(a)]' ]]", "[a]( h:0" },
	{ "commands before an error", "a\nb 'c", "[a][b] !2:3" },
	{ "an error within backquotes", "a `(`; b", "[a,*][b] !1:3" },
	{ "extglob is off", "a @(b)", "[a,@] !1:4" },
	{ "a missing closer", "if a; then b", "[a]?[b]? !1:13" },
	{ "CRLF, as bash reads it", "if a; then b; fi\r\n", "[a]?[b]?[fi\r]? !2:1" },
};

static void word_print(FILE *out, const struct shell_word *word)
{
	if (word->computed)
		fputs(word->splits ? "*" : "?", out);
	else
		fprintf(out, "%s%s%s", word->text, word->glob ? "<glob>" : "", word->tilde ? "<tilde>" : "");
}

static void command_print(FILE *out, const struct shell_command *command)
{
	fputc('[', out);
	for (size_t i = 0; i < command->assignment_count; i++) {
		fprintf(out, "%s=", command->assignments[i].name);
		word_print(out, &command->assignments[i].value);
		fputc(' ', out);
	}
	for (size_t i = 0; i < command->word_count; i++) {
		fputs(i ? "," : "", out);
		word_print(out, &command->words[i]);
	}
	for (size_t i = 0; i < command->redirection_count; i++) {
		fprintf(out, " %d>", command->redirections[i].fd);
		word_print(out, &command->redirections[i].target);
	}
	fprintf(out, "]%s%s%s%s", command->piped ? "|" : "", command->subshell ? "(" : "",
		command->conditional ? "?" : "", command->repeated ? "+" : "");
}

static struct shell_script *parse(const char *source)
{
	struct shell_script *script;
	struct fault fault;

	ASSERT_OK(shell_parse(source, strlen(source), &script, &fault), &fault);
	return script;
}

START_TEST(finds_what_a_script_does)
{
	AUTO(shell_script_free) struct shell_script *s = parse(cases[_i].script);
	char found[512] = "";
	FILE *out = fmemopen(found, sizeof(found), "w");

	for (size_t i = 0; i < s->command_count; i++)
		command_print(out, &s->commands[i]);
	for (size_t i = 0; i < s->function_count; i++)
		fprintf(out, " f:%s%s", s->functions[i].name, s->functions[i].certain ? "!" : "");
	for (size_t i = 0; i < s->variable_count; i++)
		fprintf(out, " v:%s%s", s->variables[i].name, s->variables[i].number ? "#" : "");
	for (size_t i = 0; i < s->hazard_count; i++)
		fprintf(out, " h:%d%s", s->hazards[i].kind, s->hazards[i].name ? s->hazards[i].name : "");
	if (s->error.cause)
		fprintf(out, " !%u:%u", s->error.line, s->error.column);
	fclose(out);
	ck_assert_msg(!strcmp(found, cases[_i].expected), "%s: found %s", cases[_i].reason, found);
}
END_TEST

/* Each is a head, then a piece repeated up to the size limit. */
static const struct {
	const char *head, *piece, *error;
} floods[] = {
	{ "", "$(", "nested" },     { "", "{ ", "nested" },      { "", "\"${x:-", "nested" },
	{ "", "$((", "nested" },    { "", "f() if ", "nested" }, { "[[ ", "( ", "nested" },
	{ "((", "a[", "nested" },   { "", "a[$(", "nested" },    { "", "a <<E\n$(", "nested" },
	{ "", "a|b;", NULL },       { "a ", "{", NULL },         { "a ", "{a,b}", NULL },
	{ "a", " {1..200}", NULL }, { "", "! ", NULL },          { "", "\\\n", NULL },
	{ "a", " <<E", NULL },
};

static void *parse_in_thread(void *source)
{
	return parse(source);
}

START_TEST(the_largest_scripts_fit_a_small_stack)
{
	AUTO(free) char *source = malloc(SHELL_SIZE_MAX + 1);
	AUTO(shell_script_free) struct shell_script *script = NULL;
	char *end = stpcpy(source, floods[_i].head);
	size_t size = strlen(floods[_i].piece);
	pthread_attr_t attributes;
	pthread_t thread;

	while (end + size <= source + SHELL_SIZE_MAX)
		end = stpcpy(end, floods[_i].piece);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 256 * 1024);
	ck_assert_int_eq(pthread_create(&thread, &attributes, parse_in_thread, source), 0);
	pthread_join(thread, (void **)&script);
	pthread_attr_destroy(&attributes);
	if (floods[_i].error)
		ck_assert_ptr_nonnull(strstr(script->error.cause, floods[_i].error));
	else
		ck_assert_pstr_eq(script->error.cause, NULL);
}
END_TEST

START_TEST(refuses_what_is_past_a_limit)
{
	AUTO(free) char *source = calloc(1, SHELL_SIZE_MAX + 1);
	AUTO(shell_script_free) struct shell_script *script = NULL;
	struct fault fault;
	char *end = source;

	ck_assert_int_eq(shell_parse(source, SHELL_SIZE_MAX + 1, &script, &fault), -E2BIG);
	/* Each level is read as arithmetic and then as commands, which doubles the work. */
	for (int i = 0; i < 60; i++)
		end = stpcpy(end, i < 30 ? "$((a " : ") )");
	script = parse(source);
	ck_assert_ptr_nonnull(strstr(script->error.cause, "two ways"));
}
END_TEST

START_TEST(a_command_is_found_under_any_nesting)
{
	static const char *const nests[][2] = {
		{ "( ", " )" },
		{ "{ ", "\n}" },
		{ ": \"$( ", " )\"" },
		{ ": ${x:-$( ", " )}" },
		{ "if ", "\nthen :; fi" },
		{ "f() { ", "; }" },
		{ ": <( ", " )" },
		{ "x=([$( ", " )]=1)" },
		{ "[[ $( ", " ) ]]" },
		{ ": | ", "" },
		{ "(($( ", " )))" },
		{ "case x in (x) ", ";; esac" },
		{ "until :; do ", "; done" },
		{ ": >$( ", " )" },
	};
	uint64_t state = _i + 1;

	for (int round = 0; round < 200; round++) {
		unsigned chosen[12], depth = unit_random(&state, COUNT_OF(chosen)), found = 0;
		AUTO(shell_script_free) struct shell_script *script = NULL;
		char source[512], *end = source;
		size_t start;

		for (unsigned i = 0; i < depth; i++)
			end = stpcpy(end, nests[chosen[i] = unit_random(&state, COUNT_OF(nests))][0]);
		start = end - source;
		end = stpcpy(end, "needle 1");
		while (depth--)
			end = stpcpy(end, nests[chosen[depth]][1]);
		script = parse(source);
		for (size_t i = 0; i < script->command_count; i++)
			found += script->commands[i].span.start == start &&
				 script->commands[i].span.end == start + 8;
		ck_assert_msg(found == 1 && !script->error.cause, "%s", source);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, finds_what_a_script_does, 0, COUNT_OF(cases));
	tcase_add_loop_test(tests, the_largest_scripts_fit_a_small_stack, 0, COUNT_OF(floods));
	tcase_add_test(tests, refuses_what_is_past_a_limit);
	tcase_add_loop_test(tests, a_command_is_found_under_any_nesting, 0, 4);
}
