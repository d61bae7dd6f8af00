"""Runs inside the sandbox. It takes one step for each line, and answers with what came of it."""

import json
import os
import sys

descriptors = {}


def write(descriptor, text):
    data = text.encode()
    while data:
        data = data[os.write(descriptor, data) :]


def save(path, flags, text):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    try:
        write(descriptor, text)
    finally:
        os.close(descriptor)


def take(step):
    match step:
        case ["read", path]:
            with open(path) as file:
                return file.read()
        case ["open", path, slot]:
            descriptors[slot] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        case ["write", slot, text]:
            write(descriptors[slot], text)
        case ["close", slot]:
            os.close(descriptors.pop(slot))
        case ["append", path, text]:
            save(path, os.O_APPEND, text)
        case ["overwrite", path, text]:
            save(path, os.O_TRUNC | os.O_APPEND, text)
        case ["replace", path, text]:
            save(f"{path}.tmp", os.O_TRUNC, text)
            os.rename(f"{path}.tmp", path)
        case ["recreate", path, text]:
            os.unlink(path)
            save(path, os.O_EXCL, text)
        case ["delete", path]:
            os.unlink(path)
        case ["move", path, source]:
            os.rename(source, path)
        case ["exit", status]:
            sys.exit(status)
    return ""


if __name__ == "__main__":
    print(flush=True)
    for line in sys.stdin:
        try:
            answer = [True, take(json.loads(line))]
        except OSError as error:
            answer = [False, error.strerror]
        print(json.dumps(answer), flush=True)
