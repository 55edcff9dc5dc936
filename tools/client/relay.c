#include "tools/client/relay.h"

#include <poll.h>

#include "api/common/wire.h"
#include "tools/client/channel.h"
#include "tools/client/terminal.h"

/* The first interruption may come just as a write begins to wait; by the second, it has waited a whole tick.
 */
#define STALL_INTERRUPTIONS 2
#define GATHERED_MAX_MIB 64

static void relay_fail(struct relay *relay, int code, const char *step)
{
	if (!relay->fault.code)
		fault_set(&relay->fault, code, "%s", step);
}

/* Like io_write_all, but gives -EINTR rather than wait for ever after a signal. */
static int stream_write(int fd, const char *data, size_t size)
{
	int interruptions = 0;

	while (size > 0) {
		ssize_t done = write(fd, data, size);

		if (done < 0 && errno == EAGAIN && poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1) >= 0)
			continue;
		if (done >= 0) {
			data += done;
			size -= done;
			interruptions = 0;
		} else if (errno != EINTR ||
			   (channel_is_signaled() && ++interruptions == STALL_INTERRUPTIONS)) {
			return -errno;
		}
	}
	return 0;
}

static void relay_gather(struct relay *relay, const struct frame *frame)
{
	if (buffer_size(relay->gathered) + frame->size > (size_t)GATHERED_MAX_MIB << 20)
		fault_say(&relay->fault, -EFBIG, "there is more than %d MiB to print as JSON",
			  GATHERED_MAX_MIB);
	else if (buffer_append(relay->gathered, frame->data, frame->size) < 0)
		relay_fail(relay, -ENOMEM, "gather the output");
}

void relay_output(struct relay *relay, const struct frame *frame)
{
	int fd = frame->type == WIRE_STDOUT ? STDOUT_FILENO : STDERR_FILENO;
	int r = 0;

	if (relay->is_terminal)
		terminal_note_output(frame->data, frame->size);
	if (relay->gathered && fd == STDOUT_FILENO)
		relay_gather(relay, frame);
	else if (!relay->dropped[fd])
		r = stream_write(fd, frame->data, frame->size);
	if (r == 0)
		return;
	relay->dropped[fd] = true;
	relay_fail(relay, r, fd == STDOUT_FILENO ? "write to standard output" : "write to standard error");
}

void relay_input(struct relay *relay)
{
	static char chunk[WIRE_STDIN_CHUNK];
	AUTO(buffer_clear) struct buffer out = { 0 };
	int size = relay->is_terminal ? terminal_read(chunk, sizeof(chunk), &relay->is_detached)
				      : errno_result(read(STDIN_FILENO, chunk, sizeof(chunk)));
	int r = size < 0 ? size : frame_put(&out, WIRE_STDIN, chunk, size);

	if (r == -EINTR || r == -EAGAIN)
		return;
	relay->credit--;
	/* After a failure the job gets no end of input, lest it take a part for the whole. */
	if (r < 0)
		relay_fail(relay, r, "read standard input");
	/* If the daemon has hung up, what it sent last says why. */
	relay->input_ended = r < 0 || channel_send(&out) < 0 || size == 0;
}
