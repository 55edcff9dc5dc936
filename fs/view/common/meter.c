#include "fs/view/common/meter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct meter unshared, *meter = &unshared;

void meter_attach(void)
{
	int seals = fcntl(METER_FD, F_GET_SEALS);
	struct stat status;
	void *shared;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(METER_FD, &status) < 0 ||
	    status.st_size != sizeof(*meter))
		return;
	shared = mmap(NULL, sizeof(*meter), PROT_READ | PROT_WRITE, MAP_SHARED, METER_FD, 0);
	if (shared != MAP_FAILED)
		meter = shared;
	close(METER_FD);
}

void meter_note(unsigned what)
{
	atomic_fetch_add_explicit(&meter->counts[what], 1, memory_order_relaxed);
}
