/* bench. It needs the daemon's libraries, so it is a program of its own: tools/bench/bench.h. */
#include "base/jsonx.h"
#include "base/path.h"
#include "tools/cli/commands.h"

int bench_run(struct client *client, struct fault *fault)
{
	static const enum option_id passed[] = { OPTION_VOLUME, OPTION_CONFIG, OPTION_JSON };
	AUTO(free) char *self = realpath("/proc/self/exe", NULL);
	AUTO(free) char *program = NULL;
	AUTO(free) char *request = NULL;
	int r = self ? path_find_program("workfs-bench", &program) : errno_result(-1);

	for (size_t i = 0; i < COUNT_OF(passed); i++) {
		const char *value = client->args.options[passed[i]];

		if (value &&
		    client_set(client, option_specs[passed[i]].name + 2, jsonx_bytes(value), fault) < 0)
			return fault->code;
	}
	if (r >= 0 && client_set(client, "program", jsonx_bytes(self), fault) < 0)
		return fault->code;
	request = json_dumps(client->args.params, JSON_COMPACT);
	if (program)
		r = request ? errno_result(execl(program, "workfs-bench", request, (char *)NULL)) : -ENOMEM;
	fault_set(fault, r, "run the program workfs-bench");
	return fault_remedy(fault, "install all of workfs with: meson install");
}
