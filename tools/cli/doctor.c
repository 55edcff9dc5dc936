/* doctor. It needs the daemon's libraries, so it is a program of its own. */
#include <stdio.h>

#include "base/path.h"
#include "tools/cli/commands.h"

/* Paths go as they were typed: resolving one could hang, and only that program has a deadline. */
int doctor_run(struct client *client, struct fault *fault)
{
	char *argv[OPTION_COUNT + 2] = { "workfs-doctor" };
	AUTO(free) char *program = NULL;
	int r = path_find_program(argv[0], &program), count = 1;

	for (int id = 0; r >= 0 && id < OPTION_COUNT; id++) {
		const char *value = client->args.options[id];

		if (value && asprintf(&argv[count], "%s=%s", option_specs[id].name, value) < 0)
			r = -ENOMEM;
		else if (value)
			count++;
	}
	if (r >= 0)
		r = errno_result(execv(program, argv));
	while (--count > 0)
		free(argv[count]);
	fault_set(fault, r, "run the program workfs-doctor");
	return fault_remedy(fault, "install all of workfs with: meson install");
}
