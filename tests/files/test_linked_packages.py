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
