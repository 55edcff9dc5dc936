#include "fs/view/common/meter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct meter unshared, *_Atomic meter = &unshared;

void meter_attach(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *shared;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0 ||
	    status.st_size != sizeof(*meter))
		return;
	shared = meter == &unshared ? NULL : meter;
	shared = mmap(shared, sizeof(*meter), PROT_READ | PROT_WRITE, MAP_SHARED | (shared ? MAP_FIXED : 0),
		      fd, 0);
	if (shared != MAP_FAILED)
		meter = shared;
	close(fd);
}

void meter_add(unsigned what, uint64_t count)
{
	atomic_fetch_add_explicit(&meter->counts[what], count, memory_order_relaxed);
}

void meter_note(unsigned what)
{
	meter_add(what, 1);
}

void meter_set(unsigned what, uint64_t level)
{
	atomic_store_explicit(&meter->counts[what], level, memory_order_relaxed);
}
