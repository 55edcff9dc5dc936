#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "worktree/objects/lfs.h"
#include "worktree/objects/verify.h"

static int check_link(const struct object_link *link, void *data, struct fault *fault)
{
	(void)data;
	(void)fault;
	if (link->name && (!verify_name(link->name) || strchr(link->name, '/')))
		abort();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(object_clear) struct object object = { .data = calloc(1, size + 1), .size = size };
	static bool is_ready;
	struct lfs_pointer pointer;
	struct fault fault;

	if (!object.data || (!is_ready && git_libgit2_init() < 0))
		abort();
	is_ready = true;
	memcpy(object.data, data, size);
	for (object.type = GIT_OBJECT_COMMIT; object.type <= GIT_OBJECT_TAG; object.type++)
		verify_object(&object, check_link, NULL, &fault);
	verify_list_submodules(&object, check_link, NULL, &fault);
	if (lfs_parse(&object, &pointer) &&
	    (strspn(pointer.hex, "0123456789abcdef") != LFS_HEX_SIZE || pointer.size < 0))
		abort();
	verify_content(".gitmodules", &object, &fault);
	verify_content(".gitattributes", &object, &fault);
	return 0;
}
