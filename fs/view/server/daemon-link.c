#include "fs/view/server/daemon-link.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/frame.h"
#include "base/guard.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "fs/view/common/meter.h"
#include "fs/view/server/control.h"

#define LISTEN_BACKLOG 4

static pthread_mutex_t send_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int listener_fd = -1;
static int keeper_peer_fd = -1;
static atomic_bool is_down;

void request_take_descriptors(struct request *request)
{
	json_int_t count = json_integer_value(json_object_get(request->json, "descriptors"));

	for (int i = 0; i < REQUEST_FDS_MAX; i++)
		request->fds[i] = i < count ? io_receive_fd(VIEW_DESCRIPTORS_FD) : -EBADF;
}

void auto_request_clear(struct request *request)
{
	json_decref(request->json);
	for (int i = 0; i < REQUEST_FDS_MAX; i++)
		fd_close(&request->fds[i]);
}

int request_text(const json_t *request, const char *key, char **ret, struct fault *fault)
{
	if (jsonx_bytes_get(json_object_get(request, key), ret) < 0 || !**ret)
		return fault_say(fault, -EINVAL, "\"%s\" is missing or is not text", key);
	return 0;
}

int request_id(const json_t *request, const char *key, unsigned *ret, struct fault *fault)
{
	const json_t *value = json_object_get(request, key);

	if (!json_is_integer(value) || json_integer_value(value) < 0 ||
	    json_integer_value(value) >= UINT32_MAX)
		return fault_say(fault, -EINVAL, "\"%s\" is missing or is not a user or group number", key);
	*ret = json_integer_value(value);
	return 0;
}

int request_flag(const json_t *request, const char *key, bool *ret, struct fault *fault)
{
	const json_t *value = json_object_get(request, key);

	*ret = json_is_true(value);
	return value && !json_is_boolean(value)
		       ? fault_say(fault, -EINVAL, "\"%s\" must be true or false", key)
		       : 0;
}

int daemon_link_answer(const json_t *request, json_t *reply, const struct fault *fault)
{
	AUTO(json_decref) json_t *answer = fault->code < 0 ? jsonx_fault(fault) : json_incref(reply);
	json_t *id = json_object_get(request, "id");
	GUARD(&send_lock);

	if (id)
		json_object_set(answer, "id", id);
	return frame_send_json(VIEW_CONTROL_FD, fault->code < 0 ? VIEW_FAULT : VIEW_REPLY, answer);
}

void daemon_link_tell(json_t *event)
{
	GUARD(&send_lock);

	frame_send_json(VIEW_CONTROL_FD, VIEW_EVENT, event);
	json_decref(event);
}

int daemon_link_linger(struct request *request, struct fault *fault)
{
	if (listener_fd >= 0 || request->fds[0] < 0 || request->fds[1] < 0)
		return fault_say(fault, -EINVAL, "\"linger\" needs two descriptors, and comes only once");
	/* Whoever listens is the process that the next daemon is told of. */
	if (listen(request->fds[0], LISTEN_BACKLOG) < 0)
		return fault_set(fault, -errno, "listen for the next daemon");
	keeper_peer_fd = fd_take(&request->fds[1]);
	listener_fd = fd_take(&request->fds[0]);
	return 0;
}

int daemon_link_resume(struct request *request, struct fault *fault)
{
	json_int_t protocol = json_integer_value(json_object_get(request->json, "protocol"));
	int r;

	if (protocol != VIEW_PROTOCOL)
		return fault_say(fault, -EPROTO, "the view server speaks protocol %d, not %lld",
				 VIEW_PROTOCOL, protocol);
	meter_attach(fd_take(&request->fds[0]));
	r = io_send_fd(VIEW_DESCRIPTORS_FD, keeper_peer_fd);
	return r < 0 ? fault_set(fault, r, "hand the view over") : 0;
}

bool daemon_link_may_linger(void)
{
	return listener_fd >= 0;
}

bool daemon_link_is_up(void)
{
	return !is_down;
}

void daemon_link_down(void)
{
	is_down = true;
}

/* The socket is in the runtime folder, which only the daemon's user can enter. */
bool daemon_link_await(void)
{
	while (listener_fd >= 0) {
		AUTO(close) int descriptors_fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC);
		AUTO(close) int control_fd = descriptors_fd < 0 ? -1 : io_receive_fd(descriptors_fd);

		if (descriptors_fd < 0)
			sleep(1);
		if (control_fd < 0)
			continue;
		GUARD(&send_lock);
		is_down = false;
		return dup3(descriptors_fd, VIEW_DESCRIPTORS_FD, O_CLOEXEC) >= 0 &&
		       dup3(control_fd, VIEW_CONTROL_FD, O_CLOEXEC) >= 0;
	}
	return false;
}
