#include <string.h>

#include "api/http/address.h"
#include "api/http/target.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const patterns[] = { "/a", "/{id}", "/a/{id}/b/{path...}", "/{path...}",
						"/{a}/{b}/{c}/{d}/{e}/{f}/{id}/{path...}" };
	AUTO(free) char *text = strndup((const char *)data, size);
	char printed[ADDRESS_TEXT_SIZE];
	union address address;
	struct target target;
	struct fault fault;

	if (!text)
		return 0;
	if (http_address_parse(text, &address, &fault) == 0 &&
	    http_address_parse(http_address_format(&address, printed), &address, &fault) < 0)
		abort();
	if (target_parse(&target, text, &fault) == 0) {
		for (size_t i = 0; i < COUNT_OF(patterns); i++) {
			const char *id =
				target_match(&target, patterns[i]) ? target_value(&target, "id") : NULL;

			if (id && (!id[0] || strlen(id) >= size))
				abort();
		}
		if (!target_match(&target, "/{path...}") || !target_value(&target, "path"))
			abort();
	}
	target_clear(&target);
	return 0;
}
