"""A real pseudo-terminal for workfs to run in, and a screen that shows what a person would see."""

import fcntl
import os
import pty
import re
import select
import struct
import termios
import time

import pyte

from harness import PATIENCE_SECONDS

DETACH = "\x1dd"


class Terminal:
    def __init__(self, node, *args, rows=24, columns=80):
        self.master, self.slave = pty.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.screen = pyte.Screen(columns, rows)
        self.stream, self.unmatched = pyte.ByteStream(self.screen), ""
        self.screen.write_process_input = self.type
        self.resize(rows, columns)
        self.client = node.popen(*args, stdin=self.slave, stdout=self.slave, stderr=self.slave,
                                 start_new_session=True,
                                 preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        os.close(self.slave)

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
        self.master = None

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self, seconds):
        if not select.select([self.master], [], [], seconds)[0]:
            return False
        data = os.read(self.master, 65536)
        # pyte knows neither device control strings nor xterm's key modifier options.
        self.stream.feed(re.sub(rb"\x1bP.*?\x1b\\|\x1b\[[>?][\d;]*m|\x1b\[0%m", b"", data))
        self.unmatched += data.decode(errors="replace")
        return True

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited for {what!r} after {self.unmatched[-2000:]!r}"
            self.read(0.05)
        return value

    def expect(self, pattern):
        """In the output that follows the last match."""
        match = self.until(lambda: re.search(pattern, self.unmatched), pattern)
        self.unmatched = self.unmatched[match.end():]
        return match

    def ask(self, keys, pattern):
        self.type(keys)
        return self.expect(pattern)

    def shows(self, text, row):
        self.until(lambda: text in self.screen.display[row], text)

    def status(self):
        """Once workfs has exited, and has left the terminal as it found it."""
        self.until(lambda: self.client.poll() is not None, "workfs to exit")
        while self.read(0):
            pass
        assert termios.tcgetattr(self.slave) == self.modes
        return self.client.returncode
