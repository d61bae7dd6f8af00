"""What browsers are given. `make test-everyday` has the real ones read it."""

import base64
import contextlib
import json
import sqlite3
from types import SimpleNamespace

import pytest

from enforcer.protocol.plan import View
from enforcer.protocol.trust_stores import decoded
from enforcer.user.gateway.certificates import CertificateAuthority
from enforcer.user.planner import browser_trust

AUTHORITY = CertificateAuthority().certificate
(DER,) = decoded(AUTHORITY)
DATABASE = "/home/me/.pki/nssdb/cert9.db"


def files(directory, program, **view):
    (directory / program).touch(0o755)
    plan = SimpleNamespace(environment={"PATH": str(directory)}, home="/home/me", view=View(**view))
    return browser_trust.files(AUTHORITY, plan)


def test_chromium_gets_a_database_or_else_a_policy(tmp_path):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(files(tmp_path, "chromium")[DATABASE])
        assert database.execute("SELECT a11 FROM nssPublic").fetchall() == [(DER,), (None,)]
    with_home = files(tmp_path, "chromium", visible=["/home/me"])
    assert DATABASE not in with_home
    policy = json.loads(with_home["/etc/chromium/policies/managed/enforcer.json"])
    assert [*map(base64.b64decode, policy["CACertificates"])] == [DER]


@pytest.mark.needs_root
@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_firefox_keeps_the_public_policies_that_it_had(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(browser_trust, "_FIREFOX_POLICY", path := "/etc/absent/policies.json")
    own = tmp_path / "distribution/policies.json"
    own.parent.mkdir()
    own.write_text('{"policies": {"DisableTelemetry": true, "Certificates": {"Install": ["a"]}}}')
    own.chmod(mode)
    given = files(tmp_path, "firefox")
    policies = json.loads(given[path])["policies"]
    *earlier, ours = policies["Certificates"]["Install"]
    assert given[ours] == DER
    is_public = mode == 0o644
    assert (earlier, "DisableTelemetry" in policies) == (["a"] * is_public, is_public)
