"""`enforcer run`. Every start pays for what this imports, so most of it is loaded late."""

import gc
import os
import pwd

from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.cli import sudo
from enforcer.user.cli.connection import Connection
from enforcer.user.lib.terminal import streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from enforcer.protocol import client

USAGE = """\
usage: enforcer run [OPTION]... -- COMMAND...

Run COMMAND so that it can write a file or reach the network only where you said so.

  --grant SELECTION        allow one thing, such as 'write out/report.csv' or 'write ./'
  --profile NAME|FILE      add a profile's grants and settings
  --skill PATH             hold the run to the steps that a Skill's SKILL.md lists
  --ask                    ask you about what nothing allows, instead of refusing it
  --env NAME[=VALUE]       pass one of your variables in, or set one inside
  --quiet                  leave out the summary at the end, but not warnings
  --credential NAME=login|env:VAR|file:PATH
                           a secret that is added to allowed requests and never enters the run;
                           HOST=login takes the one that gh or git already has
  --connect-to HOST:PORT=ADDR:PORT
                           dial ADDR:PORT where the run is allowed HOST:PORT
  --upstream-ca FILE       trust these certificate authorities for the servers we dial

--grant, --profile, --skill, --env, --credential and --connect-to may be repeated.
The exit status is the command's, or 125 if enforcer itself failed. A command that exits 0
gives 125 too if one of its saves was lost or cut off."""

_REPEATED: "dict[str, client.RepeatedOption]" = {
    "--profile": "profiles",
    "--grant": "grants",
    "--skill": "skills",
    "--env": "variables",
    "--credential": "credentials",
    "--connect-to": "connect_to",
}
_SWITCHES = ("--ask", "--quiet", "--help", "-h")


def main(arguments: list[str]) -> int:
    streams.fill_closed()
    command_line, switches = parse(arguments)
    if switches & {"--help", "-h"}:
        print(USAGE)
        return 0
    sudo_uid = sudo.caller()
    layout = streams.StreamLayout()
    launch: client.Launch = {
        **command_line,
        **process_context(sudo_uid),
        "streams": layout.describe(),
    }
    if "--ask" in switches:
        launch["ask"] = True
    connection = Connection(may_start=True)
    for_launch = connection.greet(greeting(sudo_uid, layout.exclusive))
    with connection as channel:
        _send(launch, for_launch)

        # Loaded while the sandbox is being built.
        from enforcer.user.lib.terminal.relay import Relay

        relay = Relay(channel, layout, quiet="--quiet" in switches)
        if connection.is_own_launcher:
            relay.expect_own_launcher()
        if sudo_uid is not None:
            relay.prepare_to_drop_root()
            sudo.drop_root(sudo_uid, [channel])
        status = relay.run()
    relay.pass_on_interrupt(status)
    gc.freeze()  # Skips the garbage collection at exit, about 2 ms.
    return status


def greeting(sudo_uid: int | None, can_prompt: bool) -> str:
    """A `client.Greeting`, spelt without `json`: see connection.py."""
    members = f'"sudo_uid":{sudo_uid or "null"},"can_prompt":{str(can_prompt).lower()}'
    return f'{{"type":"run","version":1,{members}}}'


def parse(arguments: list[str]) -> tuple["client.CommandLine", set[str]]:
    """The part of a Launch that the command line gives, and the switches on it."""
    repeated: dict[client.RepeatedOption, list[str]] = {key: [] for key in _REPEATED.values()}
    upstream_ca = None
    switches = set()
    position = 0
    while position < len(arguments) and arguments[position].startswith("-"):
        word = arguments[position]
        position += 1
        if word == "--":
            break
        if word in _SWITCHES:
            switches.add(word)
            continue
        flag, equals, value = word.partition("=")
        if flag in _SWITCHES:
            raise _usage_error(f"{flag} takes no value")
        if flag not in _REPEATED and flag != "--upstream-ca":
            raise _usage_error(f"there is no option {quoted(flag)}")
        if not equals:
            if arguments[position : position + 1] in ([], ["--"]):
                raise _usage_error(f"{flag} needs a value")
            value = arguments[position]
            position += 1
        if flag in _REPEATED:
            repeated[_REPEATED[flag]].append(value)
        elif upstream_ca is not None:
            raise _usage_error("--upstream-ca was given twice: put the certificates in one file")
        else:
            upstream_ca = value
    else:
        # `--grant write out.csv -- cmd` would otherwise run out.csv.
        if repeated["grants"] and "--" in arguments[position:]:
            raise _usage_error(
                f"{quoted(arguments[position])} is not an option: quote a whole selection, "
                "as in --grant 'write out.csv', and put -- before the command"
            )
    command = arguments[position:]
    if not command and not switches & {"--help", "-h"}:
        raise _usage_error("no command was given")
    options: client.Options = {}
    for key, values in repeated.items():
        if values:  # so that a service of an earlier version can still read the launch
            options[key] = values
    if upstream_ca is not None:
        options["upstream_ca"] = upstream_ca
    return {**options, "command": command}, switches


def _usage_error(complaint: str) -> EnforcerError:
    return EnforcerError(f"{complaint}\nusage: enforcer run [OPTION]... -- COMMAND... (see --help)")


def process_context(sudo_uid: int | None) -> "client.ProcessContext":
    try:
        cwd = os.getcwd()
    except OSError as error:
        raise EnforcerError(f"cannot find the current directory: {error.strerror}") from error
    environment = dict(os.environ)
    if sudo_uid is not None:
        try:
            entry = pwd.getpwuid(sudo_uid)
        except KeyError:
            raise EnforcerError(f"SUDO_UID is {sudo_uid}, but no user has that id") from None
        environment |= {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    umask = os.umask(0o077)
    os.umask(umask)
    return {"cwd": cwd, "environment": environment, "umask": umask}


def _send(launch: "client.Launch", descriptor: int) -> None:
    from enforcer.protocol.wire import Channel, ChannelClosed

    planner = Channel.from_descriptor(descriptor)
    try:
        planner.send(launch)
    except ChannelClosed:
        pass  # The monitor's reason is waiting on the channel, and the relay reports it.
    finally:
        planner.close()
