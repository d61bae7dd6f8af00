"""What a run's shell has of the user's, and what the user is told of the rest."""

SECRET = "made-up-secret"
BASHRC = f"""export APP_MODE=dev API_TOKEN={SECRET}
export HISTSIZE=9
alias say='echo plain'
alias db='mysql -p{SECRET}'
alias joined='echo half'" and half"
alias cat='cat --key {SECRET}'
greet() {{
    echo hello; : {SECRET}
}}
. ~/.bash_aliases
"""


def test_a_login_shell_has_the_path_and_plain_aliases_and_no_secret(user):
    user.write(user.home / "bin/true", "#!/bin/sh\necho mine\n", mode=0o755)
    user.write(user.home / ".bashrc", BASHRC)
    user.write(user.home / ".bash_aliases", "alias also=echo\n")
    user.write(user.home / ".profile", "PATH=~/bin:$PATH\n. ~/.bashrc\n")
    user.environment["PATH"] = f"{user.home}/bin:{user.environment['PATH']}"
    user.environment |= {"SHELL": "/bin/bash", "APP_MODE": "dev", "HISTSIZE": "9"}
    shell = ["bash", "-O", "expand_aliases", "-lc"]
    script = "env true; say; also more | cat"

    ran = user.run([*shell, f"{script}; grep -r {SECRET} ~; greet; joined; db"])
    assert (ran.returncode, ran.stdout) == (127, "mine\nplain\nmore\n")
    assert "the run does not get APP_MODE; to pass one in, add --env APP_MODE" in ran.stderr
    assert ran.stderr.count("add --grant 'read ~/.bashrc'") == 3

    assert user.run([*shell, "greet"], "read ~/.bashrc").stdout == "hello\n"


def test_a_granted_start_up_file_is_the_hosts(user):
    bashrc = user.write(user.home / ".bashrc", "alias say=echo\n# more\n")
    user.run("echo '# added' >> ~/.bashrc", "write ~/.bashrc")
    assert bashrc.read_text() == "alias say=echo\n# more\n# added\n"


def test_a_run_has_its_own_runtime_directory(user):
    theirs = user.write(user.outside / "theirs").parent
    script = "cd $XDG_RUNTIME_DIR && touch new && ls && stat -c %a ."
    assert user.run(script, env={"XDG_RUNTIME_DIR": str(theirs)}).stdout == "new\n700\n"
    assert not (theirs / "new").exists()


def test_code_outside_the_view_is_named_and_not_shown(user):
    for name in ("linked", "editable", "searched", ".private"):
        user.write(user.home / name / "code", f"{name}\n")
    user.write(".venv/lib/python3.11/site-packages/lib.pth", f"{user.home}/editable\n")
    user.write("node_modules/.store/own/code")
    links = {
        "@org/lib": "../../../linked",
        "own": ".store/own",
        "a": "../../.private",
        "b": "../..",
    }
    for link, target in links.items():
        path = user.project / "node_modules" / link
        user.mkdir(path.parent)
        path.symlink_to(target)
    user.environment["PYTHONPATH"] = f"{user.home}/searched:/usr/lib"
    grants = ["read ~/searched/", "read ~/editable/", "read ~/linked/"]
    script = "cat ~/{searched,editable,linked}/code 2>/dev/null"

    ran = user.run(script)
    assert ran.stdout == ""
    assert [line.split("'")[-2] for line in ran.stderr.splitlines()] == grants

    ran = user.run(script, *grants)
    assert (ran.stdout, ran.stderr) == ("searched\neditable\nlinked\n", "")
