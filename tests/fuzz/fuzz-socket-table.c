#include <string.h>

#include "sched/loopback/socket-table.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *line = strndup((const char *)data, size);
	struct socket_row row;

	if (line && socket_row_parse(line, &row) && row.local.sin_family != AF_INET)
		abort();
	free(line);
	return 0;
}
