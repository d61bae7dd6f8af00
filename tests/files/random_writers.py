"""Several processes make seeded random changes to the same files, and print what they then read.

usage: random_writers.py STEPS SEED DIRECTORY...

One process acts at a time, so that the result depends on nothing but the seed.
"""

import errno
import mmap
import os
import random
import sys
import zlib

WRITERS = 3
NAMES = ["a.log", "b.log"]
WAYS = [os.O_APPEND, os.O_APPEND, os.O_APPEND | os.O_TRUNC, os.O_TRUNC, 0]


class Writer:
    def __init__(self, seed, directories):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.paths = [f"{directory}/{name}" for directory in directories for name in NAMES]
        self.writing, self.reading = [], []

    def text(self):
        return self.random.randbytes(self.pick([2, 20])).hex().encode() + b"\n"

    def do_open(self):
        self.writing.append(
            os.open(self.pick(self.paths), os.O_RDWR | os.O_CREAT | self.pick(WAYS))
        )

    def do_write(self):
        return self.writing and os.write(self.pick(self.writing), self.text())

    def do_append(self):
        with open(self.pick(self.paths), "ab") as file:
            file.write(self.text())

    def do_map(self):
        if self.writing and os.fstat(descriptor := self.pick(self.writing)).st_size:
            with mmap.mmap(descriptor, 1) as mapping:
                mapping[:] = b"#"

    def do_close(self):
        if self.writing:
            os.close(self.writing.pop(self.random.randrange(len(self.writing))))

    def do_truncate(self):
        os.truncate(self.pick(self.paths), self.pick([0, 7]))

    def do_replace(self):
        path = self.pick(self.paths)
        with open(f"{path}.tmp", "wb") as temp:
            temp.write(self.text())
        os.replace(temp.name, path)

    def do_recreate(self):
        os.unlink(path := self.pick(self.paths))
        with open(path, "xb") as file:
            file.write(self.text())

    def do_follow(self):
        self.reading.append(os.open(self.pick(self.paths), os.O_RDONLY))

    def do_read(self):
        return [zlib.crc32(os.pread(each, 1 << 16, 0)) for each in self.reading + self.writing]


STEPS = [name for name in vars(Writer) if name.startswith("do_")]
STEPS += ["do_open", "do_write", "do_write", "do_write", "do_close", "do_read"]


def serve(writer, orders, done):
    while os.read(orders, 1):
        step = writer.pick(STEPS)
        try:
            outcome = "ok", getattr(writer, step)()
        except OSError as error:
            outcome = (errno.errorcode[error.errno],)
        print(step, *outcome, flush=True)
        os.write(done, b".")


def main(steps, seed, *directories):
    heard, done = os.pipe()
    pipes = [os.pipe() for _ in range(WRITERS)]
    for number, (orders, _) in enumerate(pipes):
        if not os.fork():
            for _, ordering in pipes:
                os.close(ordering)
            serve(Writer(f"{seed} {number}", directories), orders, done)
            os._exit(0)
    for _, ordering in random.Random(seed).choices(pipes, k=int(steps)):
        os.write(ordering, b".")
        os.read(heard, 1)
    for _, ordering in pipes:
        os.close(ordering)
    for _ in pipes:
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
