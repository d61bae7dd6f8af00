import pytest

from tests.everyday.python_index import index as index
from tests.everyday.used_home import (
    SECRET,
    assert_no_secret_inside,
    assert_same_inside,
    inside,
    outside,
    put_on_path,
)

HOOKS = """
- {id: greet, name: greet, entry: tiny-lib, language: python, verbose: true, always_run: true}
- {id: scan, name: scan, entry: FORBIDDEN, language: pygrep, files: txt$}
"""
# A build backend that needs nothing from an index.
BACKEND = """import zipfile
def build_wheel(directory, *_, **__):
    with zipfile.ZipFile(f"{directory}/hooks-1-py3-none-any.whl", "w") as wheel:
        info = "hooks-1.dist-info"
        metadata = "Metadata-Version: 2.1\\nName: hooks\\nVersion: 1\\nRequires-Dist: tiny-lib\\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return "hooks-1-py3-none-any.whl"
"""
BUILD = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture(autouse=True)
def _installed_hooks(user, index):
    """The hooks' repository and the index are out of a run's reach."""
    put_on_path(user, "python-tools")
    files = {".pre-commit-hooks.yaml": HOOKS, "backend.py": BACKEND, "pyproject.toml": BUILD}
    for name, text in files.items():
        user.write(user.outside / name, text)
    config = f"repos:\n- repo: {user.outside}\n  rev: v1\n  hooks: [{{id: greet}}, {{id: scan}}]\n"
    user.write(".pre-commit-config.yaml", config)
    user.write("notes.txt", "fine\n")
    script = f"""git config --global user.name Dev; git config --global user.email dev@example.com
        for each in {user.outside} {user.project}; do
            cd $each; git init -q; git add .; git commit -qm first; git tag v1
        done
        PIP_INDEX_URL={index.url}/simple pre-commit install --install-hooks"""
    outside(user, script)


def test_hooks_run_offline_from_their_environments(user):
    # It sets unstaged changes aside in its cache, and leaves them there.
    outside(user, f"echo {SECRET} >> notes.txt; pre-commit run; git checkout notes.txt")
    script = "pre-commit run --all-files greet | grep -x main"
    assert_same_inside(user, script, "main\n")
    assert_no_secret_inside(user)


def test_a_commit_is_checked_and_unstaged_changes_come_back(user):
    script = "echo {} > new.txt; git add new.txt; echo more >> notes.txt; git commit -qm second"
    refused = user.run(script.format("FORBIDDEN"), "write ./")
    assert "new.txt:1:FORBIDDEN" in refused.stderr
    assert outside(user, "git log --format=%s") == "first\n"
    inside(user, script.format("allowed"))
    assert (
        outside(user, "git log --format=%s; cat notes.txt") == "second\nfirst\nfine\nmore\nmore\n"
    )


def test_years_of_patches_neither_stop_a_run_nor_reach_it(user):
    for number in range(2500):
        user.write(user.home / f".cache/pre-commit/patch{number}-1", SECRET)
    assert "match 'patch*', too many to hide; remove them" in user.run("true").stderr
    assert_no_secret_inside(user)

    outside(user, "rm ~/.cache/pre-commit/patch[12]???-1")
    assert inside(user, "pre-commit run --all-files greet | grep -x main") == "main\n"
    assert_no_secret_inside(user)
