#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/io.h"
#include "tests/unit/unit.h"

static int ends[2];

/* Sends "abc" with copies of a pipe's end, and returns the other, which shows when the last is closed. */
static int send_copies(size_t count)
{
	int pipe_fds[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	ck_assert_int_eq(pipe2(pipe_fds, O_NONBLOCK), 0);
	ck_assert_int_eq(
		io_send(ends[0], "abc", 3, (int[]){ pipe_fds[1], pipe_fds[1], pipe_fds[1] }, count, 0), 3);
	close(pipe_fds[1]);
	return pipe_fds[0];
}

START_TEST(a_range_is_locked_only_for_others)
{
	AUTO(close) int ours = open("locks", O_RDWR | O_CREAT, 0600);
	AUTO(close) int theirs = open("locks", O_RDWR);

	ck_assert_int_eq(range_lock(ours, F_RDLCK, 10, 2), 0);
	ck_assert_int_eq(range_is_locked(ours, 0, 0), 0);
	ck_assert_int_eq(range_is_locked(theirs, 11, 1), 1);
	ck_assert_int_eq(range_is_locked(theirs, 12, 0), 0);
	ck_assert_int_eq(range_lock(theirs, F_WRLCK, 0, 0), -EAGAIN);
	ck_assert_int_eq(range_lock(ours, F_UNLCK, 10, 2), 0);
	ck_assert_int_eq(range_lock(theirs, F_WRLCK, 0, 0), 0);
	ck_assert_int_eq(range_is_locked(-1, 0, 0), -EBADF);
}
END_TEST

START_TEST(receive_takes_what_is_asked_and_leaks_nothing)
{
	int sent = _i / (IO_FDS_MAX + 1), asked = _i % (IO_FDS_MAX + 1);
	int pipe_fd = send_copies(sent), fds[IO_FDS_MAX];
	char text[3] = "";

	ck_assert_int_eq(io_receive(ends[1], text, 2, fds, asked), 3);
	ck_assert_str_eq(text, "ab");
	for (int i = 0; i < asked; i++) {
		if (i < sent)
			ck_assert_int_eq(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
		else
			ck_assert_int_eq(fds[i], -EPROTO);
		fd_close(&fds[i]);
	}
	ck_assert_int_eq(read(pipe_fd, text, 1), 0);
}
END_TEST

START_TEST(receive_says_that_a_descriptor_found_no_room)
{
	struct rlimit limit;
	char text[3];
	int fd, size;

	send_copies(1);
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max });
	size = io_receive(ends[1], text, sizeof(text), &fd, 1);
	setrlimit(RLIMIT_NOFILE, &limit);
	ck_assert_int_eq(size, 3);
	ck_assert_int_eq(fd, -EMFILE);
}
END_TEST

START_TEST(an_error_travels_in_place_of_a_descriptor)
{
	send_copies(0);
	ck_assert_int_eq(io_receive_fd(ends[1]), -EPROTO);
	ck_assert_int_eq(io_send_fd(ends[0], -ENOSPC), 0);
	ck_assert_int_eq(io_receive_fd(ends[1]), -ENOSPC);
	close(ends[0]);
	ck_assert_int_eq(io_receive_fd(ends[1]), -EPIPE);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, receive_takes_what_is_asked_and_leaks_nothing, 0,
			    (IO_FDS_MAX + 1) * (IO_FDS_MAX + 1));
	tcase_add_test(tests, a_range_is_locked_only_for_others);
	tcase_add_test(tests, receive_says_that_a_descriptor_found_no_room);
	tcase_add_test(tests, an_error_travels_in_place_of_a_descriptor);
}
