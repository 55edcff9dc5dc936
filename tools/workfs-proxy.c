/* One job's way out to the network. The daemon starts it: see sched/egress/protocol.h. */
#include <curl/curl.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/frame.h"
#include "base/log.h"
#include "sched/egress/protocol.h"
#include "sched/proxy/proxy.h"

static bool is_seqpacket(int fd)
{
	socklen_t size = sizeof(int);
	int value = 0;

	return getsockopt(fd, SOL_SOCKET, SO_TYPE, &value, &size) == 0 && value == SOCK_SEQPACKET;
}

static int load(struct proxy *proxy, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	AUTO(json_decref) json_t *plan = NULL;
	struct frame frame;
	int r = errno_result(fcntl(PROXY_CONTROL_FD, F_SETFL, 0));

	r = r < 0 ? r : frame_receive(PROXY_CONTROL_FD, &in, PROXY_PLAN_LIMIT, &frame);
	if (r <= 0)
		return fault_set(fault, r ?: -EPIPE, "receive the plan");
	plan = frame.type == PROXY_FRAME_PLAN ? frame_json(&frame) : NULL;
	if (!json_is_object(plan))
		return fault_say(fault, -EINVAL, "the first message is not a plan");
	return proxy_load(proxy, PROXY_CONTROL_FD, plan, fault);
}

static int run(struct fault *fault)
{
	struct proxy proxy = { .stop_fd = -1 };
	int r;

	/* Before the plan, which holds secrets, is read. */
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		return fault_set(fault, -errno, "keep the proxy's memory private");
	if (curl_global_init(CURL_GLOBAL_DEFAULT))
		return fault_say(fault, -EIO, "libcurl did not start");
	r = load(&proxy, fault);
	r = r ?: proxy_confine(&proxy, fault);
	r = r ?: proxy_serve(&proxy, PROXY_CONNECTIONS_FD, fault);
	proxy_clear(&proxy);
	curl_global_cleanup();
	return r;
}

int main(int argc, char **argv)
{
	AUTO(json_decref) json_t *report = NULL;
	struct fault fault = { 0 };

	(void)argv;
	log_setup(PROXY_PROGRAM, true);
	if (argc != 1 || !is_seqpacket(PROXY_CONNECTIONS_FD)) {
		log_line("only workfsd starts this program");
		return 2;
	}
	signal(SIGPIPE, SIG_IGN);
	if (run(&fault) == 0)
		return 0;
	log_fault(&fault);
	report = jsonx_fault(&fault);
	frame_send_json(PROXY_CONTROL_FD, PROXY_FRAME_FAULT, report);
	return 1;
}
