/* The shell parser's entry points, its memory and its result. */
#include "sched/shell/shell-private.h"

#define BLOCK_SIZE (16 * 1024)
/* Bytes that may be read again because (( or name[ began something else, and steps for all brace expansion.
 */
#define REREAD_BUDGET (2 * SHELL_SIZE_MAX)
#define BRACE_BUDGET (4 * SHELL_SIZE_MAX)

struct shell_block {
	struct shell_block *next;
	size_t used, size;
	char data[];
};

void *shell_alloc(struct shell_parser *p, size_t size)
{
	struct shell_block **link = &p->script->blocks, *block = *link;

	size = (size + sizeof(void *) - 1) & ~(sizeof(void *) - 1);
	if (!block || block->size - block->used < size) {
		bool alone = size > BLOCK_SIZE / 8;
		size_t room = alone ? size : BLOCK_SIZE;

		if (block && alone)
			link = &block->next;
		block = malloc(sizeof(*block) + room);
		if (!block)
			longjmp(p->out_of_memory, 1);
		*block = (struct shell_block){ .next = *link, .size = room };
		*link = block;
	}
	block->used += size;
	return block->data + block->used - size;
}

char *shell_copy(struct shell_parser *p, const char *text, size_t size)
{
	char *copy = shell_alloc(p, size + 1);

	memcpy(copy, text, size);
	copy[size] = 0;
	return copy;
}

/* An array's capacity is stored just before it. */
void *shell_grow(struct shell_parser *p, void *array, size_t count, size_t item_size)
{
	size_t capacity = count ? 2 * count : 1, *grown;

	if (array && count < ((size_t *)array)[-1])
		return array;
	grown = shell_alloc(p, sizeof(capacity) + capacity * item_size);
	*grown++ = capacity;
	return array ? memcpy(grown, array, count * item_size) : grown;
}

struct shell_span shell_span_from(const struct shell_parser *p, size_t start)
{
	return p->in.copied ? p->in.span : (struct shell_span){ start, p->in.at };
}

void shell_add_variable(struct shell_parser *p, size_t start, const char *name, bool number)
{
	struct shell_variable variable = { shell_span_from(p, start), name, number };

	SHELL_APPEND(p, p->script->variables, p->script->variable_count, variable);
}

void shell_add_hazard(struct shell_parser *p, size_t start, enum shell_hazard_kind kind, const char *name)
{
	struct shell_hazard hazard = { shell_span_from(p, start), kind, name };

	SHELL_APPEND(p, p->script->hazards, p->script->hazard_count, hazard);
}

void shell_complain(struct shell_parser *p, size_t at, const char *cause)
{
	struct shell_script *script = p->script;
	size_t offset = shell_span_from(p, at).start;

	if (script->error.cause)
		return;
	script->error.cause = shell_copy(p, cause, strlen(cause));
	script->error.line = script->error.column = 1;
	for (size_t i = 0; i < offset; i++) {
		script->error.line += p->source[i] == '\n';
		script->error.column = p->source[i] == '\n' ? 1 : script->error.column + 1;
	}
}

void shell_fail(struct shell_parser *p, size_t at, const char *cause)
{
	shell_complain(p, at, cause);
	p->failed = true;
}

/* A command takes its place in the list before it is known to be one: it may be the name of a function. */
static void drop_empty_commands(struct shell_script *script)
{
	size_t kept = 0;

	for (size_t i = 0; i < script->command_count; i++) {
		const struct shell_command *command = &script->commands[i];

		if (command->word_count || command->assignment_count || command->redirection_count)
			script->commands[kept++] = *command;
	}
	script->command_count = kept;
}

static int parser_run(struct shell_parser *p, size_t size, void (*read)(struct shell_parser *))
{
	if (setjmp(p->out_of_memory))
		return -ENOMEM;
	if (p->in.end < size)
		shell_complain(p, p->in.end, "a NUL byte");
	read(p);
	drop_empty_commands(p->script);
	return 0;
}

static int parse_with(void (*read)(struct shell_parser *), const char *source, size_t size,
		      struct shell_script **ret, struct fault *fault)
{
	AUTO(shell_script_free) struct shell_script *script = NULL;
	struct shell_parser parser = {
		.source = source,
		.in = { .text = source },
		.reread_budget = REREAD_BUDGET,
		.brace_budget = BRACE_BUDGET,
	};

	if (size > SHELL_SIZE_MAX)
		return fault_say(fault, -E2BIG, "the script has %zu bytes, and the limit is %d", size,
				 SHELL_SIZE_MAX);
	parser.in.end = strnlen(source, size);
	parser.script = script = calloc(1, sizeof(*script));
	if (!script || parser_run(&parser, size, read) < 0)
		return fault_set(fault, -ENOMEM, "parse the script");
	*ret = TAKE(script);
	return 0;
}

int shell_parse(const char *source, size_t size, struct shell_script **ret, struct fault *fault)
{
	return parse_with(shell_read_script, source, size, ret, fault);
}

int shell_parse_arithmetic(const char *source, size_t size, struct shell_script **ret, struct fault *fault)
{
	return parse_with(shell_read_whole_arithmetic, source, size, ret, fault);
}

void shell_script_free(struct shell_script *script)
{
	if (!script)
		return;
	while (script->blocks) {
		struct shell_block *block = script->blocks;

		script->blocks = block->next;
		free(block);
	}
	free(script);
}
