"""Which of git's settings count as credentials, and how a URL rule is fitted to a run."""

import pytest

from enforcer.user.lib.planning import git_credentials
from enforcer.user.lib.planning.git_config import Setting
from enforcer.user.lib.planning.git_remotes import over_https
from tests.git_setup.support import TOKEN


def is_kept(key, value):
    setting = Setting(key, value)
    return not (git_credentials.is_login(setting) or git_credentials.may_hold_token(setting))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("credential.https://git.example.helper", "store"),
        ("http.https://git.example/.extraheader", "X-Team: blue"),
        ("http.sslkey", "~/key.pem"),
        ("sendemail.work.smtppass", "horse"),
        ("github.token", "horse"),
        ("hub.oauth-token", "horse"),
        ("jira.apikey", "horse"),
        ("alias.pr", "!curl -H 'Authorization: token horse' https://git.example"),
        ("alias.pr", "!curl -u me:horse https://git.example"),
        ("alias.pr", "!GH_TOKEN=horse gh pr list"),
        ("alias.pr", "!curl https://git.example/?private_token=horse"),
        ("alias.pr", "!tool glpat-made-up-made-up-made"),
        ("alias.tell", "!curl https://chat.example/services/T0/B0/a1b2c3d4e5f6g7h8i9j0k1l2"),
        ("filter.crypt.clean", "openssl enc -aes-256-ecb -k horse"),
        ("filter.crypt.clean", "openssl enc -pass pass:horse"),
        ("core.sshcommand", "sshpass -p horse ssh"),
        ("tool.id", "0123456789abcdef0123456789abcdef"),
    ],
)
def test_a_credential_is_not_kept(key, value):
    assert not is_kept(key, value)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("alias.lg", "log --graph --pretty=format:'%Cred%h%Creset %s %C(bold blue)<%an>'"),
        ("alias.up", "push -u origin HEAD:main"),
        ("alias.token", "!gh auth token"),
        (
            "alias.pr",
            '!curl -H "Authorization: token $TOKEN" -u "me:$PASSWORD" https://git.example',
        ),
        ("alias.all", "diff 4b825dc642cb6eb9a060e54bf8d69288fbee4904"),
        ("core.pager", "/nix/store/0c4kq9b1xw7y2m5z8n3r6v0d4f7g1h2j-delta/bin/delta"),
        ("user.signingkey", "0123456789ABCDEF0123456789ABCDEF01234567"),
        ("gpg.ssh.defaultkeycommand", "ssh-add -L"),
        ("http.postbuffer", "524288000"),
        ("secrets.patterns", "password=[a-z]+"),
        ("hooks.gitleaks", "true"),
        ("hooks.checkcredentials", "true"),
    ],
)
def test_an_everyday_setting_is_kept(key, value):
    assert is_kept(key, value)


@pytest.mark.parametrize(
    ("line", "is_login"),
    [
        ("url = https://me:horse@git.example/a", True),
        (f"url = https://{TOKEN}@git.example/a", True),
        ("\textraheader = AUTHORIZATION: basic horse", True),
        ("url = https://me@git.example:8443/a", False),
        ("url = ssh://git@git.example:22/a", False),
    ],
)
def test_a_login_in_a_repositorys_settings_is_recognised(line, is_login):
    assert git_credentials.holds_login(f"[section]\n{line}\n") == is_login


def test_a_login_is_taken_out_of_a_url_but_an_ssh_user_stays():
    def cleaned(url):
        return git_credentials.without_url_logins(Setting(f"url.{url}.insteadof", url))

    for url in ("https://me:p@ss@git.example/", "https://horse@git.example/"):
        assert cleaned(url) == cleaned("https://git.example/")
    assert cleaned("ssh://git:horse@git.example/").value == "ssh://git@git.example/"


@pytest.mark.parametrize(
    ("base", "prefix", "endpoints", "expected"),
    [
        ("git@git.example:", "https://git.example/", [], "https://git.example/"),
        ("ssh://git@git.example:2222/org/", "org:", [], "https://git.example/org/"),
        ("git@git.example:", "https://git.example/", ["git.example:22"], "git@git.example:"),
        ("git@git.example-work:org/", "git@git.example:org/", [], None),
        ("https://mirror.example/", "https://git.example/", [], "https://mirror.example/"),
    ],
)
def test_a_rule_leads_to_ssh_only_where_that_is_granted(base, prefix, endpoints, expected):
    found = over_https(Setting(f"url.{base}.insteadof", prefix), endpoints)
    assert found == (expected and Setting(f"url.{expected}.insteadof", prefix))
