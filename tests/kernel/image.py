"""The guest's kernel and disks, and the qemu command that boots them.

The guest has no network. It sees /usr and the virtual environment read-only, and has a throwaway
ext4 disk with a copy of the checkout and of the public files in /etc.
"""

import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path.home() / ".cache/enforcer-kernel"
MEMORY_GIB = 3
MODULES = (
    "virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay unix_diag tcp_diag loop"
)
SHARED = ["/usr", *([] if sys.prefix.startswith("/usr/") else [sys.prefix])]
# Loading a plugin takes the guest a long time, so it gets only those that it needs.
PYTEST_OPTIONS = ["-q", "--tb=short", "--timeout=300", "-p", "pytest_timeout"]
PYTEST_OPTIONS += ["-p", "tests.kernel.guest"]
# With addresses that are random, qemu would translate each program's libraries afresh.
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off norandmaps init_on_alloc=0"

EARLY_INIT = """#!/busybox sh
set -e
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module || true; done
/busybox mount -t ext4 /dev/vda /new
{mounts}
exec /busybox switch_root /new /init
"""
INIT = """#!/bin/bash
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs -o mode=755 run /run
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
echo +memory +pids > /sys/fs/cgroup/cgroup.subtree_control
echo 1 > /proc/sys/kernel/yama/ptrace_scope
hostname guest
cd {checkout}
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
{command} </dev/null 2>&1 | cat
stty sane  # waits until the console has sent all
exec busybox reboot -f
"""


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def kernel():
    """The unpacked package. It is never installed."""
    names = re.findall(
        r"(?m)^linux-image-6\.1\.0-(\d+)-amd64 ", output("apt-cache", "search", "linux-image-6.1")
    )
    if not names:
        sys.exit("apt has no linux-image-6.1.0-*-amd64; this needs Debian 12 on x86-64")
    release = f"6.1.0-{max(map(int, names))}-amd64"
    tree = CACHE / release
    if not (tree / "lib/modules" / release / "modules.dep").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        output("apt-get", "download", "-qq", f"linux-image-{release}", cwd=CACHE)
        (package,) = CACHE.glob(f"linux-image-{release}_*.deb")
        output("dpkg-deb", "-x", package, tree)
        package.unlink()
        output("depmod", "-b", tree, release)
    return tree, release


def make_initramfs(scratch, tree, release):
    root = scratch / "early"
    for name in ("dev", "new", "modules"):
        (root / name).mkdir(parents=True)
    needed = output("modprobe", "-d", tree, "-S", release, "--show-depends", "-a", *MODULES.split())
    for order, module in enumerate(dict.fromkeys(re.findall(r"(?m)^insmod (\S+)", needed))):
        shutil.copy(module, root / "modules" / f"{order:03}.ko")
    shutil.copy(shutil.which("busybox"), root / "busybox")
    options = "ro,trans=virtio,cache=loose,msize=262144"
    mounts = [
        f"/busybox mount -t 9p -o {options} shared{number} {shlex.quote('/new' + path)}"
        for number, path in enumerate(SHARED)
    ]
    write_script(root / "init", EARLY_INIT.format(mounts="\n".join(mounts)))
    names = "\n".join(str(path.relative_to(root)) for path in root.rglob("*"))
    output(
        "cpio", "--quiet", "-o", "-H", "newc", "-O", scratch / "initramfs", input=names, cwd=root
    )
    return scratch / "initramfs"


def make_disk(scratch, arguments, tests):
    root = scratch / "root"
    for name in ("proc", "sys", "dev", "run", "root", "tmp", "var/tmp", "var/lib", *SHARED):
        (root / name.lstrip("/")).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (root / name).chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    shutil.copytree("/etc", root / "etc", symlinks=True, ignore=not_public)
    for name in ("shadow", "gshadow"):  # empty stand-ins, for the tests that hide them
        (root / "etc" / name).touch(0o600)
    copy = root / CHECKOUT.relative_to("/")
    unwanted = shutil.ignore_patterns(".git", ".venv*", ".*_cache", "node_modules")
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
    # Here, where it is quick: the guest's unprivileged users could not keep what they compile.
    output(sys.executable, "-m", "compileall", "-q", "-s", root, "-p", "/", copy / "enforcer")
    pytest = [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, *arguments]
    values = {"checkout": shlex.quote(str(CHECKOUT)), "command": shlex.join(pytest)}
    write_script(root / "init", INIT.format(**values))
    (root / "tests.json").write_text(json.dumps(tests))
    output("mkfs.ext4", "-q", "-d", root, scratch / "disk", "8G")
    return scratch / "disk"


def not_public(directory, names):
    return [n for n in names if not os.lstat(os.path.join(directory, n)).st_mode & stat.S_IROTH]


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def build(scratch, arguments, tests):
    """Returns a command for any number of guests. It lacks only their serial ports."""
    tree, release = kernel()
    disk = make_disk(scratch, arguments, tests)
    command = [
        *("nice", "-n", "5", "qemu-system-x86_64", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-cpu", "Nehalem", "-smp", "1", "-m", f"{MEMORY_GIB}G"),
        # The guest's clock follows its instructions, so slow emulation causes no time-out.
        *("-accel", "tcg", "-icount", "shift=0"),
        *("-kernel", tree / "boot" / f"vmlinuz-{release}"),
        *("-initrd", make_initramfs(scratch, tree, release), "-append", KERNEL_OPTIONS),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe,snapshot=on"),
    ]
    for number, path in enumerate(SHARED):
        access = "security_model=none,readonly=on,multidevs=remap"
        command += ["-virtfs", f"local,path={path},mount_tag=shared{number},{access}"]
    return command
