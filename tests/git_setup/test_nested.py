"""The filters and hooks of repositories inside the project."""

from tests.git_setup.support import bare, script, settings


def test_a_nested_repository_does_not_silently_lose_its_filter_or_hook(user):
    settings(user, "")
    script(user, user.home / "tools/upper", "tr a-z A-Z")
    script(user, user.home / "tools/hooks/pre-commit", "true")
    bare(
        user,
        """git init -q; git init -q ~/origin; git -C ~/origin commit -q --allow-empty -m first
        git -c protocol.file.allow=always submodule -q add ~/origin libs/module
        git init -q near; git init -q far/down; git -C near config core.hooksPath ~/tools/hooks
        git -C far/down config core.hooksPath ~/tools/hooks; ln -s loop loop
        for each in near libs/module far/down; do
            git -C $each config filter.${each#*/}.clean ~/tools/upper
            echo "*.up filter=${each#*/}" > $each/.gitattributes; echo a > $each/a.up
        done""",
    )
    work = """for each in near libs/module; do git -C $each add a.up; git -C $each show :a.up; done
        git -C near commit -q --allow-empty -m second && echo committed"""

    ran = user.run(f"{work}; cd far/down; git add a.up; git commit -qm a", "write ./")
    assert ran.stdout == ""
    assert "--grant 'read ~/tools/upper'" in ran.stderr
    assert "--grant 'read ~/tools/hooks/'" in ran.stderr
    assert "if the run lacked the filter 'down', git left files unfiltered" in ran.stderr
    assert "'far/down': if the run could not read the hook" in ran.stderr

    ran = user.run(work, "write ./", "read ~/tools/")
    assert ran.stdout == "A\nA\ncommitted\n"
    assert "filter" not in ran.stderr
