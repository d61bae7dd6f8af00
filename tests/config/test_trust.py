import shutil
from pathlib import Path

import pytest

from enforcer.errors import EnforcerError
from enforcer.user.lib.planning import profile_trust
from enforcer.user.lib.planning.profile_files import LoadedProfile, ProfileFile
from tests.config.helpers import destinations, link

CONTENT = 'grants = ["write out/"]\n'


def refused(plan, *grants, **options):
    with pytest.raises(EnforcerError, match="enforcer profile trust") as raised:
        plan(*grants, **options)
    return str(raised.value)


def test_a_projects_profile_counts_only_for_the_trusted_content(me, plan):
    path = me.write(".enforcer/profiles/ci.toml", CONTENT)
    assert "is not trusted" in refused(plan, profiles=["ci"])
    trusted = me.enforcer("profile", "trust", "ci")
    assert (trusted.returncode, trusted.stdout) == (0, CONTENT)
    assert destinations(plan(profiles=["ci"])) == [f"{me.project}/out/"]
    assert destinations(plan(profiles=[path])) == [f"{me.project}/out/"]

    me.write(path, CONTENT + "# more\n")
    assert "has changed" in refused(plan, profiles=["ci"])
    me.enforcer("profile", "trust", "ci")
    assert plan(profiles=["ci"]).offers
    me.write(path, CONTENT)
    assert "has changed" in refused(plan, profiles=["ci"])


def test_the_printed_remedy_works(me, plan):
    path = me.write("my profiles/it's é.toml", CONTENT)
    remedy = refused(plan, profiles=[path]).partition("then run: ")[2]
    assert me.bare(remedy).returncode == 0
    assert plan(profiles=[path]).offers


def test_trust_does_not_carry_to_another_project(me, plan):
    original = me.write("ci.toml", CONTENT)
    me.enforcer("profile", "trust", "ci.toml")
    other = me.mkdir(me.home / "other")
    me.write(other / "copy.toml", CONTENT)
    link(me, other / "link.toml", original)
    refused(plan, profiles=["copy.toml"], cwd=other)
    refused(plan, profiles=["link.toml"], cwd=other)


def test_an_invalid_profile_cannot_be_trusted(me):
    me.write("ci.toml", "grant = 1")
    assert me.enforcer("profile", "trust", "ci.toml").returncode == 1
    assert not (me.home / ".config").exists()


def test_any_step_through_the_project_needs_trust(me, plan):
    inside = me.write("ci.toml", CONTENT)
    outside = me.write(me.outside / "ci.toml", CONTENT)
    outward = link(me, "outward.toml", outside)
    link(me, me.home / ".config/enforcer/profiles/linked.toml", inside)
    for wanted in (
        outward,
        link(me, me.outside / "inward.toml", inside),
        link(me, me.outside / "through.toml", outward),
        "linked",
    ):
        refused(plan, profiles=[wanted])
    assert plan(profiles=[outside]).offers


def test_the_project_is_more_than_the_working_directory(me, plan):
    me.mkdir(".git")
    refused(plan, profiles=[me.write("ci.toml", CONTENT)], cwd=me.mkdir("src"))


def test_the_working_directory_counts_where_there_is_no_project(me, plan):
    refused(plan, profiles=[me.write(me.home / "ci.toml", CONTENT)], cwd=me.home)


@pytest.mark.parametrize("destination", ["", "ci.toml", "*.toml"])
def test_a_profile_that_the_run_may_write_needs_trust(me, plan, destination):
    path = me.write(me.outside / "ci.toml", CONTENT)
    refused(plan, f"write {me.outside}/{destination}", profiles=[path])
    assert plan(f"read {me.outside}/{destination}", profiles=[path]).offers


def test_the_users_own_profiles_need_none(me, plan):
    me.write(me.home / ".config/enforcer/profiles/mine.toml", CONTENT)
    assert plan("write ~/", profiles=["mine"], cwd=me.home).offers


def test_the_store_is_protected_by_its_real_path(me, plan):
    link(me, me.home / ".config", me.mkdir("dotfiles"))
    assert f"{me.project}/dotfiles/enforcer" in plan("write ./").protected_paths


def test_a_version_1_record_still_counts(tmp_path):
    samples = Path(__file__).parent / "samples/trusted-v1"
    shutil.copytree(samples, tmp_path / ".config/enforcer/trusted")
    entry = ProfileFile("ci", "/srv/shop/.enforcer/profiles/ci.toml", "project")
    loaded = LoadedProfile(entry, None, CONTENT.encode(), None)
    assert profile_trust.status(loaded, str(tmp_path)) == "trusted"
    assert profile_trust.status(LoadedProfile(entry, None, b"", None), str(tmp_path)) == "changed"
