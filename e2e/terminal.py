"""A program on a terminal of its own."""

import contextlib
import os
import pty
import select
import subprocess
import termios

from harness import wait_for


class Terminal:
    def __init__(self, command, env):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (31, 101))
        pipes = {"stdin": slave, "stdout": slave, "stderr": slave}
        self.process = subprocess.Popen(["setsid", "--ctty", "--wait", *command], env=env, **pipes)
        os.close(slave)
        self.seen = b""

    def expect(self, text):
        def has_come():
            # Reading fails once the program has gone.
            with contextlib.suppress(OSError):
                while select.select([self.master], [], [], 0)[0]:
                    self.seen += os.read(self.master, 65536)
            return text.encode() in self.seen

        wait_for(has_come)

    def type(self, text):
        os.write(self.master, text.encode())

    def close(self):
        print(self.seen[-2000:])
        self.process.kill()
        self.process.wait()
        os.close(self.master)
