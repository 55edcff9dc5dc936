#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/filter.h"
#include "base/landlock.h"
#include "sched/egress/inject.h"
#include "sched/proxy/proxy.h"

/* For the resolver, its modules and the system's CAs. Files in /etc are often links to elsewhere. */
static const char *const readable[] = {
	"/usr",
	"/lib",
	"/lib64",
	"/etc/gai.conf",
	"/etc/host.conf",
	"/etc/hosts",
	"/etc/ld.so.cache",
	"/etc/nsswitch.conf",
	"/etc/resolv.conf",
	"/etc/ssl/certs",
	"/etc/ssl/openssl.cnf",
	"/etc/pki/ca-trust",
	"/etc/pki/tls/certs",
	"/etc/ca-certificates",
};

/* A sanitizer lists the threads at exit, and opens its report only when it has found something. */
static void sanitizer_allow(const struct landlock *landlock)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	const char *setting = strstr(getenv("ASAN_OPTIONS") ?: "", "log_path=");
	AUTO(free) char *path = setting ? strndup(setting, strcspn(setting, ":")) : NULL;

	if (path)
		landlock_allow(landlock, AT_FDCWD, dirname(strchr(path, '=') + 1),
			       LANDLOCK_READ | LANDLOCK_CHANGE);
	landlock_allow(landlock, AT_FDCWD, "/proc/self/exe", LANDLOCK_READ);
	landlock_allow(landlock, AT_FDCWD, "/proc", LANDLOCK_READ);
#else
	(void)landlock;
#endif
}

static int apply_landlock(const struct proxy *proxy)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int r = landlock_open(&landlock);

	for (size_t i = 0; i < COUNT_OF(readable) && r == 0; i++)
		if (access(readable[i], F_OK) == 0)
			r = landlock_allow(&landlock, AT_FDCWD, readable[i], LANDLOCK_READ);
	sanitizer_allow(&landlock);
	r = r ?: injector_allow_files(proxy->injector, &landlock);
	return r ?: landlock_enforce(&landlock);
}

static int drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { 0 };

	return errno_result(syscall(SYS_capset, &header, sets));
}

/* A connection takes about ten, and the usual soft limit is 1024. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

int proxy_confine(const struct proxy *proxy, struct fault *fault)
{
	int r = apply_landlock(proxy);

	if (r < 0 && r != -EOPNOTSUPP)
		return fault_set(fault, r, "confine the proxy with Landlock");
	raise_descriptor_limit();
	r = drop_capabilities();
	if (r < 0)
		return fault_set(fault, r, "drop the proxy's capabilities");
	/* The proxy needs what a fetch does: sockets, and no more. */
	r = filter_install(&filter_git_network);
	if (r < 0 && r != -EOPNOTSUPP)
		return fault_set(fault, r, "install the proxy's seccomp filter");
	return 0;
}
