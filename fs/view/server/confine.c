#include "fs/view/server/confine.h"

#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/filter.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"

#define READ_AND_CHANGE (LANDLOCK_READ | LANDLOCK_CHANGE)

/* A root server works on files of any owner and mode, and keeps their owner and set-group-id bit. */
#define CAPABILITIES_KEPT (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID)

/* A folder that can't be opened stays out of reach, and fails only those who use it. */
static int source_allow(const struct view *view, const struct landlock *landlock, const char *path,
			const json_t *read_only)
{
	AUTO(close) int fd = -1;

	if (!view->volume->is_local)
		storage_refresh_path(view->volume->fd, path);
	fd = open_beneath(view->volume->fd, path, O_PATH | O_DIRECTORY, 0);
	return fd < 0 ? 0
		      : landlock_allow(landlock, fd, "",
				       json_is_true(read_only) ? LANDLOCK_READ : READ_AND_CHANGE);
}

static int routes_allow(const struct view *view, const struct landlock *landlock, const json_t *routes)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < json_array_size(routes); i++) {
		const json_t *route = json_array_get(routes, i);
		AUTO(free) char *path = NULL;

		if (jsonx_bytes_get(json_object_get(route, "source"), &path) == 0)
			r = source_allow(view, landlock, path, json_object_get(route, "read_only"));
	}
	return r;
}

static int sources_allow(const struct view *view, const struct landlock *landlock, const json_t *sources,
			 struct fault *fault)
{
	if (sources && !json_is_array(sources))
		return fault_say(fault, -EINVAL, "\"sources\" must be an array");
	for (size_t i = 0; i < json_array_size(sources); i++) {
		const json_t *source = json_array_get(sources, i);
		AUTO(free) char *name = NULL;
		int r;

		if (jsonx_bytes_get(json_object_get(source, "name"), &name) < 0 || !*name ||
		    strchr(name, '/') || strcmp(name, "..") == 0)
			return fault_say(fault, -EINVAL, "source %zu must name a folder in the volume's root",
					 i + 1);
		/* Landlock can name only what exists. */
		mkdirat(view->volume->fd, name, 0755);
		r = source_allow(view, landlock, name, json_object_get(source, "read_only"));
		if (r < 0)
			return fault_set(fault, r, "keep \"%s\" within reach", name);
	}
	return 0;
}

/* A sanitizer opens its report, and the programs that it quotes, only when it has found something. */
static void sanitizer_allow(const struct landlock *landlock)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	const char *setting = strstr(getenv("ASAN_OPTIONS") ?: "", "log_path=");
	AUTO(free) char *path = setting ? strndup(setting, strcspn(setting, ":")) : NULL;

	if (path)
		landlock_allow(landlock, AT_FDCWD, dirname(strchr(path, '=') + 1), READ_AND_CHANGE);
	landlock_allow(landlock, AT_FDCWD, "/proc/self/exe", LANDLOCK_READ);
	landlock_allow(landlock, AT_FDCWD, "/usr/lib", LANDLOCK_READ);
#else
	(void)landlock;
#endif
}

int confine_prepare(const struct view *view, const json_t *routes, const json_t *sources, int stage_fd,
		    struct landlock *ret, struct fault *fault)
{
	int r = landlock_open(ret);

	if (r == -EOPNOTSUPP)
		return 0;
	r = r ?: landlock_allow(ret, view->context->fd, "", READ_AND_CHANGE);
	r = r ?: landlock_allow(ret, view->context->state_fd, "", READ_AND_CHANGE);
	if (r == 0 && stage_fd >= 0)
		r = landlock_allow(ret, stage_fd, "", READ_AND_CHANGE);
	/* For the mount table and two settings. A rule on one of its files would not outlast the inode cache.
	 */
	r = r ?: landlock_allow(ret, AT_FDCWD, "/proc", LANDLOCK_READ);
	r = r ?: routes_allow(view, ret, routes);
	if (r < 0)
		return fault_set(fault, r, "list what the view server may reach");
	sanitizer_allow(ret);
	return sources_allow(view, ret, sources, fault);
}

static int capabilities_drop(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct had[2] = { 0 }, kept[2] = { 0 };

	if (syscall(SYS_capget, &header, had) < 0)
		return errno_result(-1);
	kept[0].permitted = kept[0].effective = had[0].effective & CAPABILITIES_KEPT;
	return errno_result(syscall(SYS_capset, &header, kept));
}

int confine_thread(const struct landlock *landlock, struct fault *fault)
{
	int r = capabilities_drop();

	if (r < 0)
		return fault_set(fault, r, "drop capabilities");
	r = landlock->fd < 0 ? 0 : landlock_enforce(landlock);
	return r < 0 ? fault_set(fault, r, "enforce Landlock") : 0;
}

int confine_process(struct fault *fault)
{
	int r = filter_install(&filter_view);

	return r < 0 && r != -EOPNOTSUPP ? fault_set(fault, r, "install the seccomp filter") : 0;
}
