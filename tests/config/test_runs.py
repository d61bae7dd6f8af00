"""The plan's promises, as a real run finds them."""

from tests.config.helpers import link, repository, shell


def test_a_hidden_file_is_readable_only_when_named(user):
    user.write(".env", "TOKEN=made-up\n")
    user.write(user.home / ".ssh/key", "made-up key\n")
    assert "made-up" not in user.run("cat .env ~/.ssh/key", "read ~/").stdout
    named = user.run("cat .env ~/.ssh/key", "read .env", "read ~/.ssh/key")
    assert named.stdout == "TOKEN=made-up\nmade-up key\n"


def test_a_projects_profile_grants_nothing_until_trusted(user):
    user.write(".enforcer/profiles/ci.toml", 'grants = ["write out.txt"]')
    refused = user.run("echo done > out.txt", flags=["--profile", "ci"])
    assert refused.returncode == 125
    assert "enforcer profile trust" in refused.stderr
    assert not (user.project / "out.txt").exists()
    user.enforcer("profile", "trust", "ci")
    assert user.run("echo done > out.txt", flags=["--profile", "ci"]).returncode == 0
    assert (user.project / "out.txt").read_text() == "done\n"


def test_a_commit_in_a_linked_worktree_bears_the_users_name(user):
    main = repository(user, user.outside / "main")
    user.write(user.home / ".gitconfig", "[user]\nname = Zoë\nemail = z@example.org\n")
    shell(user, f"git -C {main} worktree add -q {user.project}")
    result = user.run("git commit -q --allow-empty -m second", "write ./")
    assert result.returncode == 0, result.stderr
    assert shell(user, "git log -1 --format='%s by %an'") == "second by Zoë\n"


def test_a_venv_elsewhere_on_the_path_works(user):
    venv = user.home / "venvs/tools"
    shell(user, f"/usr/bin/python3 -m venv --without-pip {venv}")
    script = "python -c 'import sys; print(sys.prefix)'; id -un; enforcer --version"
    result = user.run(script, env={"PATH": f"{venv}/bin:/usr/bin:/bin"})
    assert result.stdout.split()[:3] == [str(venv), f"user{user.uid}", "enforcer"], result.stderr


def test_a_worktrees_bare_repository_comes_without_its_hooks(user):
    bare = user.outside / "shop.git"
    shell(user, f"git clone -q --bare {repository(user, user.outside / 'main')} {bare}")
    shell(user, f"git -C {bare} worktree add -q {user.project}")
    user.run(f"git branch made; git config core.pager x; : > {bare}/hooks/update", "write ./")
    assert (bare / "refs/heads/made").exists()
    assert "pager" not in (bare / "config").read_text()
    assert not (bare / "hooks/update").exists()


def test_a_run_cannot_change_its_profile_but_can_write_beside_it(user):
    profile = user.write("ci.toml", 'grants = ["write ./"]')
    by_link = link(user, user.home / "work", user.project) / "ci.toml"
    user.enforcer("profile", "trust", by_link)
    user.run("echo '# more' >> ci.toml; rm -f ci.toml; : > beside", flags=["--profile", by_link])
    assert profile.read_text() == 'grants = ["write ./"]'
    assert (user.project / "beside").exists()
