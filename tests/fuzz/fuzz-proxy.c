#include <string.h>

#include "sched/proxy/route.h"
#include "sched/proxy/tunnel-hello.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[HELLO_NAME_SIZE], host[HOST_SIZE], again[HOST_SIZE];
	int port;

	if (hello_read(data, size, name) == HELLO_NAMED && !memchr(name + 1, 0, sizeof(name) - 1))
		abort();
	if (route_parse_authority((const char *)data, size, 0, host, &port) &&
	    (port < 1 || port > UINT16_MAX || !host_normalize(host, again) || strcmp(host, again) != 0))
		abort();
	return 0;
}
