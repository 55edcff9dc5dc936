/* An accepted address can name a host and a port, and no other part of a URL. */
#include <assert.h>
#include <string.h>

#include "api/http/advertise.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *given = strndup((const char *)data, size);
	struct node_address address = { 0 };
	struct fault fault;

	if (advertise_url("https://0.0.0.0:8080", given, &address, &fault) == 0) {
		assert(strstr(address.url, given));
		assert(!strpbrk(address.url + strlen("https://"), "/@?#%\\ \r\n"));
	}
	return 0;
}
