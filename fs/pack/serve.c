#include "fs/pack/serve.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/filter.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "base/landlock.h"

#define REPORT_EVERY_US 50000

/* libarchive keeps a member's whole map of holes, however long an archive makes it. Sanitizers map far more.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IMPORT_MEMORY_MAX RLIM_INFINITY
#else
#define IMPORT_MEMORY_MAX ((rlim_t)1 << 30)
#endif

static int report_fd = -1, archive_fd = -1;

void pack_report(int64_t done, int64_t total)
{
	static int64_t next_us;
	AUTO(buffer_clear) struct buffer out = { 0 };
	int64_t now_us = clock_steady_us(), counts[2] = { done, total };

	if (report_fd < 0 || now_us < next_us)
		return;
	next_us = now_us + REPORT_EVERY_US;
	if (frame_put(&out, PACK_PROGRESS, counts, sizeof(counts)) < 0 || buffer_write(&out, report_fd) < 0)
		raise(SIGTERM);
}

/* Without its descriptor, a write that waits for a slow reader fails, and so does reading the archive back.
 */
static void on_cancel(int number)
{
	int saved_errno = errno;

	(void)number;
	walk_cancel();
	fd_close(&archive_fd);
	errno = saved_errno;
}

static int confine(const struct pack_request *request)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	bool extracts = request->op == PACK_UNPACK || request->op == PACK_IMPORT;
	int r = landlock_open(&landlock);

	if (request->op == PACK_IMPORT)
		setrlimit(RLIMIT_DATA, &(struct rlimit){ IMPORT_MEMORY_MAX, IMPORT_MEMORY_MAX });
	if (r == 0)
		r = landlock_allow(&landlock, request->files_fd, "",
				   LANDLOCK_READ | (extracts ? LANDLOCK_CHANGE : 0));
	if (r == 0 && !extracts)
		r = landlock_allow(&landlock, request->state_fd, "", LANDLOCK_READ);
	if (r == 0 && request->op == PACK_COPY)
		r = landlock_allow(&landlock, request->tree_fd, "", LANDLOCK_READ | LANDLOCK_CHANGE);
	if (r == 0)
		r = landlock_enforce(&landlock);
	if (r == 0 || r == -EOPNOTSUPP)
		r = filter_install(&filter_git);
	return r == -EOPNOTSUPP ? 0 : r;
}

static int pack_check(const struct pack_request *request, json_t **ret, struct fault *fault)
{
	char stamp[PACK_DIGEST_SIZE];

	if (walk_context(request, NULL, NULL, stamp, fault) < 0)
		return fault->code;
	if (strcmp(stamp, request->stamp) != 0)
		return walk_explain_change(fault);
	*ret = json_object();
	return 0;
}

static int request_run(const struct pack_request *request, json_t **ret, struct fault *fault)
{
	int r;

	/* A walk that was killed would leave open what it has found closed. */
	if (request->op != PACK_UNPACK && request->op != PACK_IMPORT) {
		archive_fd = request->archive_fd;
		sigaction(SIGTERM, &(struct sigaction){ .sa_handler = on_cancel, .sa_flags = SA_RESTART },
			  NULL);
	}
	r = confine(request);
	if (r < 0)
		return fault_set(fault, r, "confine workfs-pack");
	if (request->op == PACK_CHECK)
		return pack_check(request, ret, fault);
	if (request->op == PACK_COPY)
		return pack_copy(request, ret, fault);
	if (request->op == PACK_WRITE || request->op == PACK_EXPORT)
		return pack_write(request, ret, fault);
	return pack_read(request, ret, fault);
}

int pack_serve(int fd)
{
	AUTO(json_decref) json_t *reply = NULL;
	struct pack_request request;
	struct fault fault;
	int r;

	/* The daemon's locks cover our work. If it has died already, the first report finds out. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGIO, SIG_IGN);
	if (recv(fd, &request, sizeof(request), MSG_WAITALL) != sizeof(request))
		return -EPROTO;
	report_fd = fd;
	pack_report(0, request.total_bytes);
	r = request_run(&request, &reply, &fault);
	if (r < 0)
		reply = jsonx_fault(&fault);
	return frame_send_json(fd, r < 0 ? PACK_FAULT : PACK_RESULT, reply);
}
