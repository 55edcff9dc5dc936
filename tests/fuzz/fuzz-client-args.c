/* The input is a command line, with a NUL after each argument. */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tools/cli/commands.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = calloc(size + 1, 1);
	AUTO(free) char **argv = calloc(size + 1, sizeof(*argv));
	AUTO(args_clear) struct args args = { 0 };
	struct args_end end;
	struct fault fault;

	memcpy(text, data, size);
	for (size_t at = 0, count = 0; at < size; at += strlen(text + at) + 1)
		argv[count++] = text + at;
	end = args_parse_start(&args, commands, argv);
	if (end.awaits_value && (end.is_past_options || !end.awaits_value->value))
		abort();
	if (args_parse(&args, commands, argv, &fault) < 0) {
		if (fault.code != -EINVAL || !fault.text[0])
			abort();
	} else if (!args.options[OPTION_HELP] && !args.options[OPTION_VERSION] &&
		   (!args.command || !args.params)) {
		abort();
	}
	return 0;
}
