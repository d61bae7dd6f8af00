"""Runs that leave something behind, and what a later launch says of it."""

from tests.config.helpers import shell


def leave(user, script, *grants, **options):
    ran = user.run(f"set -e; {script}", *grants, **options)
    assert ran.returncode == 0, ran.stderr


def refused(ran):
    assert ran.returncode == 125, ran.stdout + ran.stderr
    return ran.stderr


def vouch(user, message):
    shell(user, message.partition(", run: ")[2].splitlines()[0])


def default_profile(user, text):
    return user.write(user.home / ".config/enforcer/profiles/default.toml", text)


def destinations(user):
    return [next(iter(each["fields"].values()))["value"] for each in user.journal("granted")]
