import sys


def test_a_write_to_an_installed_package_leaves_its_cache_alone_and_can_be_undone(user):
    names = ["node_modules/a/index.js", "env/site-packages/b.py", "plain"]
    cached = [user.write(user.outside / str(number), "old\n", mode=0o755) for number in range(3)]
    for name, file in zip(names, cached, strict=True):
        user.mkdir((user.project / name).parent)
        (user.project / name).hardlink_to(file)
    script = "echo new >> {0}; echo new > {1}; echo new > {2}; cat {0} {1}; test -x {0}"
    ran = user.run(script.format(*names), "write ./")
    assert (ran.returncode, ran.stdout) == (0, "old\nnew\nnew\n"), ran.stderr
    assert [file.read_text() for file in cached] == ["old\n", "old\n", "new\n"]

    user.enforcer("undo", "last", "--yes")
    assert [(user.project / name).read_text() for name in names] == ["old\n"] * 3


def test_an_installed_file_is_parted_from_its_cache_however_it_is_reached(user):
    names = ["mode", "times", "linked", "moved", "directory/file"]
    user.mkdir("node_modules/directory")
    cached = [user.write(user.outside / str(number), "old\n") for number in range(len(names))]
    for name, file in zip(names, cached, strict=True):
        (user.project / "node_modules" / name).hardlink_to(file)
    before = [(file.stat().st_mode, file.stat().st_mtime_ns) for file in cached]
    script = """set -e; cd node_modules; chmod 700 mode; test -x mode; touch times
        ln linked ..; mv moved directory ..; cd ..
        for f in linked moved directory/file; do echo new >> $f; done; cat moved"""
    ran = user.run(script, "write ./")
    assert (ran.returncode, ran.stdout) == (0, "old\nnew\n"), ran.stderr
    assert [(file.stat().st_mode, file.stat().st_mtime_ns) for file in cached] == before

    user.enforcer("undo", "last", "--yes")
    assert [path.name for path in user.project.iterdir()] == ["node_modules"]
    for name in names:
        file = user.project / "node_modules" / name
        assert (file.read_text(), file.stat().st_mode) == ("old\n", before[0][0])


def test_a_counted_chmod_changes_one_name(user):
    cached = user.write(user.outside / "cached", "old\n")
    (installed := user.project / "installed").hardlink_to(cached)
    ran = user.run("chmod 700 installed", "write installed")
    assert ran.returncode == 0, ran.stderr
    assert [file.stat().st_mode & 0o777 for file in (cached, installed)] == [0o644, 0o700]
    assert installed.read_text() == "old\n"


def test_descriptors_keep_working_across_a_change_to_an_installed_file(user):
    cached = user.write(user.outside / "cached", "old\n")
    (installed := user.mkdir("node_modules") / "linked").hardlink_to(cached)
    script = """import os
os.chdir("node_modules")
reader = os.open("linked", os.O_RDONLY)
os.fchmod(reader, 0o700); os.fchmod(reader, 0o750)
with open("new", "w") as new:
    os.link("new", "twin"); os.chmod("new", 0o755); new.write("data")"""
    ran = user.run([sys.executable, "-c", script], "write ./")
    assert ran.returncode == 0, ran.stderr
    assert [file.stat().st_mode & 0o777 for file in (cached, installed)] == [0o644, 0o750]
    assert installed.with_name("new").read_text() == "data"
