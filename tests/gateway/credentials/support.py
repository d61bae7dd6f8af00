import base64

TOKEN = "made-up-login-51c9"
GRANTS = ("github.read org/proj", "git.fetch org/proj", "git.fetch git.example/org/proj")
API = "curl -s https://api.github.com/repos/org/proj"
GIT = "curl -s 'https://github.com/org/proj/info/refs?service=git-upload-pack'"
OTHER_GIT = GIT.replace("github.com", "git.example")


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def logins(forge):
    return [seen.headers.get("authorization") for seen in forge.seen]


def log_in_with_gh(user, token=TOKEN):
    hosts = f"github.com:\n    user: someone\n    oauth_token: {token}\n"
    return user.write(user.home / ".config/gh/hosts.yml", hosts, 0o600)


def set_helper(user, helper):
    assert user.bare(["git", "config", "--global", "credential.helper", helper]).returncode == 0


def run_with_login(user, forge, script, *grants, names=("github",), **options):
    flags = [word for name in names for word in ("--credential", f"{name}=login")]
    return user.run(script, *GRANTS, *grants, flags=[*forge.flags, *flags], **options)
