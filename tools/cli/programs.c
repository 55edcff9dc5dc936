/* bench and doctor. They need the daemon's libraries, so each is a program of its own. */
#include <stdio.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "tools/cli/commands.h"

/* Returns only a failure: r, if that is one already. */
static int program_become(int r, char *const *argv, struct fault *fault)
{
	AUTO(free) char *program = NULL;

	if (r >= 0)
		r = path_find_program(argv[0], &program);
	if (r >= 0)
		r = errno_result(execv(program, argv));
	fault_set(fault, r, "run the program %s", argv[0]);
	return fault_remedy(fault, "install all of workfs with: meson install");
}

int bench_run(struct client *client, struct fault *fault)
{
	static const enum option_id passed[] = { OPTION_VOLUME, OPTION_CONFIG, OPTION_JSON };
	AUTO(free) char *self = realpath("/proc/self/exe", NULL);
	AUTO(free) char *request = NULL;

	if (!self)
		return fault_set(fault, -errno, "find the running program");
	for (size_t i = 0; i < COUNT_OF(passed); i++) {
		const char *value = client->args.options[passed[i]];

		if (value &&
		    client_set(client, option_specs[passed[i]].name + 2, jsonx_bytes(value), fault) < 0)
			return fault->code;
	}
	if (client_set(client, "program", jsonx_bytes(self), fault) < 0)
		return fault->code;
	request = json_dumps(client->args.params, JSON_COMPACT);
	return program_become(request ? 0 : -ENOMEM, (char *[]){ "workfs-bench", request, NULL }, fault);
}

/* Paths go as they were typed: resolving one could hang, and only that program has a deadline. */
int doctor_run(struct client *client, struct fault *fault)
{
	char *argv[OPTION_COUNT + 2] = { "workfs-doctor" };
	int r = 0, count = 1;

	for (int id = 0; r >= 0 && id < OPTION_COUNT; id++) {
		const char *value = client->args.options[id];

		if (value && asprintf(&argv[count], "%s=%s", option_specs[id].name, value) < 0)
			r = -ENOMEM;
		else if (value)
			count++;
	}
	r = program_become(r, argv, fault);
	while (--count > 0)
		free(argv[count]);
	return r;
}
