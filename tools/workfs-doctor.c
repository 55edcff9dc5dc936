/* What "workfs doctor" becomes. Its arguments are NAME=VALUE, with the names of that command's options. */
#include <string.h>

#include "base/log.h"
#include "tools/doctor/doctor.h"

#define DEFAULT_DEADLINE_MS 20000

static const char *value_of(char **argv, const char *name)
{
	size_t size = strlen(name);

	for (; *argv; argv++) {
		if (strncmp(*argv, name, size) == 0 && (*argv)[size] == '=')
			return *argv + size + 1;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *deadline = value_of(argv, "--deadline");
	const struct doctor_options options = {
		.paths = { value_of(argv, "--volume"), value_of(argv, "--config"),
			   value_of(argv, "--second-mount") },
		.deadline_ms = deadline ? (int64_t)(strtod(deadline, NULL) * 1000) : DEFAULT_DEADLINE_MS,
		.json = value_of(argv, "--json"),
	};
	struct fault fault;
	int r = doctor_examine(&options, &fault);

	(void)argc;
	if (r < 0)
		log_fault(&fault);
	return r > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
