"""Programs that open files with openat2, and have no fallback or a slow one."""

import pytest

from tests.everyday.programs import installed
from tests.files.support import bare_and_confined

# A WASI guest: creates a file, looks at it, and tries to leave its directory.
GUEST = """
import wasmtime

module = '''(module
  (import "wasi_snapshot_preview1" "path_open"
    (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_filestat_get"
    (func $stat (param i32 i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "create") (param i32) (result i32)
    (call $open (i32.const 3) (i32.const 1) (i32.const 128) (local.get 0) (i32.const 1)
      (i64.const 66) (i64.const 0) (i32.const 0) (i32.const 0)))
  (func (export "stat") (param i32) (result i32)
    (call $stat (i32.const 3) (i32.const 1) (i32.const 128) (local.get 0) (i32.const 0))))'''
store, config = wasmtime.Store(), wasmtime.WasiConfig()
config.preopen_dir("tree", "/")
store.set_wasi(config)
linker = wasmtime.Linker(store.engine)
linker.define_wasi()
guest = linker.instantiate(store, wasmtime.Module(store.engine, module)).exports(store)
for path in (b"deep/made", b"link", b"../left", b"missing/made"):
    guest["memory"].write(store, path, 128)
    print(path.decode(), *(guest[call](store, len(path)) for call in ("create", "stat")))
"""


@pytest.fixture
def tools(user):
    """A script's preamble, and a tree to work on."""
    top = installed("openat2")
    libraries = next(top.glob("debian/usr/lib/*-linux-gnu"))
    loader = next(libraries.glob("ld-linux*"))
    user.write("tree/deep/er/file", "content")
    assert user.bare("ln -s deep/er/file tree/link").returncode == 0
    return "set -e\n" + "".join(
        f'{name}() {{ {loader} --library-path {libraries} {top}/debian/usr/bin/{name} "$@"; }}\n'
        for name in ("tar", "setfacl", "getfacl")
    )


def test_tar_extracts_as_it_does_bare(user, tools):
    script = """
        tar --numeric-owner --sort=name --mtime=@0 -cf all.tar tree
        mkdir out; tar -xf all.tar -C out; tar -xvf all.tar -C out --overwrite
        tar -xf all.tar -C /tmp --one-top-level=$$; diff -r /tmp/$$/tree out/tree; rm -r /tmp/$$
    """
    assert "tree/deep/er/file" in bare_and_confined(user, tools + script).stdout


def test_tar_needs_a_grant(user, tools):
    assert user.bare(tools + "tar -cf all.tar tree; mkdir out").returncode == 0
    assert user.run(tools + "tar -xf all.tar -C out").returncode == 2
    assert list((user.project / "out").iterdir()) == []


def test_setfacl_follows_no_link(user, tools):
    script = """
        setfacl -R -P -m g:$(id -g):rw tree
        getfacl -R -P -n tree > saved; setfacl -R -b tree; setfacl -P --restore=saved
        getfacl -n tree/deep/er/file
    """
    assert f"group:{user.uid}:rw-" in bare_and_confined(user, tools + script).stdout


def test_cap_std_keeps_a_wasi_guest_in_its_directory(user, tools):
    result = bare_and_confined(user, [installed("openat2") / "python/bin/python", "-Bc", GUEST])
    errors = dict(line.split(" ", 1) for line in result.stdout.splitlines())
    assert errors == {
        "deep/made": "0 0",
        "link": "0 0",
        "../left": "63 63",
        "missing/made": "44 44",
    }
