/* Imports an archive whose members the input chooses, and then one that goes on with the input's own bytes.
 */
#include "base/path.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/pack-properties.h"

#define MANIFEST_END 1024

static char *stage;

static void stage_remove(void)
{
	rmdir(stage);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(close) int home_fd = open(".", O_PATH | O_CLOEXEC), fd = memfd_create("archive", MFD_CLOEXEC);

	if (!stage && (!(stage = path_join(temporary_dir(), "workfs-fuzz-XXXXXX")) || !mkdtemp(stage) ||
		       atexit(stage_remove) != 0))
		abort();
	forge_archive(fd, NULL, 0);
	if (chdir(stage) < 0 || pwrite(fd, data, size, MANIFEST_END) < 0 || forged_import(fd) < 0 ||
	    forged_import_of(data, size) < 0 || fchdir(home_fd) < 0)
		abort();
	return 0;
}
