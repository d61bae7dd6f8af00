"""A daemon and its users on small disks, and the faults that can strike them."""

import contextlib
import os
import signal
import subprocess

import psutil

from tests.support.people import Daemon, wait_until


class Disk:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self._mount("-t", "tmpfs", "-o", "size=4g,mode=755", "disk")

    def fill(self):
        """By shrinking it, which takes no time."""
        while True:
            space = os.statvfs(self.directory)
            used = (space.f_blocks - space.f_bfree) * space.f_frsize
            with contextlib.suppress(subprocess.CalledProcessError):  # it has just grown
                return self._mount("-o", f"remount,size={max(used, 1)}")

    def make_room(self):
        self._mount("-o", "remount,size=4g")

    def remove(self):
        subprocess.run(["umount", "--lazy", self.directory], check=True)

    def _mount(self, *arguments):
        subprocess.run(["mount", *arguments, self.directory], check=True, capture_output=True)


class Machine:
    def __init__(self, directory, has_one_disk):
        """On one disk, undo can keep a file by a link."""
        self.state_disk = Disk(directory / "state")
        self.home_disk = self.state_disk if has_one_disk else Disk(directory / "homes")
        self.disks = {self.state_disk, self.home_disk}
        self.daemon = Daemon(directory / "daemon")
        self.daemon.state = self.state_disk.directory / "enforcer"
        self.daemon.environment["ENFORCER_STATE_DIR"] = str(self.daemon.state)
        self.daemon.start()

    def processes(self, client):
        tops = [psutil.Process(each.pid) for each in (client, self.daemon.process)]
        return [process for top in tops for process in (top, *top.children(recursive=True))]

    @staticmethod
    def kill(victims):
        """Stopped first, so that none reacts to another's death. Not those in a sandbox: the
        client stops with its command, as a shell's job should, and would stay so."""
        outside = list(filter(_is_outside_sandboxes, victims))
        for number, targets in ((signal.SIGSTOP, outside), (signal.SIGKILL, victims)):
            for victim in targets:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.send_signal(number)
        wait_until(lambda: not any(map(_is_alive, victims)))

    def recover(self):
        for disk in self.disks:
            disk.make_room()
        if self.daemon.process.poll() is not None:
            self.daemon.start()

    def close(self):
        self.daemon.stop()
        for disk in self.disks:
            disk.remove()


def name_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name()
    return None


def _is_outside_sandboxes(process):
    with contextlib.suppress(OSError):
        return os.path.samefile(f"/proc/{process.pid}/ns/pid", "/proc/self/ns/pid")
    return False


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
