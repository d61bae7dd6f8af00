"""Runs a shell command from the user's own settings that prints a credential.

What the command names is checked here. The kernel keeps it from all else that a run could have
written, and from the project.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping

from enforcer.errors import EnforcerError
from enforcer.text import quoted
from enforcer.user.lib.planning.helper_files import named_files, spelled_paths
from enforcer.user.lib.planning.provenance import reporting_os_errors
from enforcer.user.lib.planning.user_system import HelperSystem, require_closed

TIMEOUT_SECONDS = 45
_NOT_FOUND = 127


def run(
    label: str,
    line: str,
    settings: Iterable[str],
    variables: Mapping[str, str],
    projects: Iterable[str | None],
    starts: Iterable[str] = (),
) -> str:
    """Its output, which is not empty. No error quotes that, or the line.

    `starts` has the commands that it will find in its settings.
    """
    system = HelperSystem(variables, projects)
    try:
        # It could not read a new file in /tmp, once a run has written somewhere below that.
        with reporting_os_errors(), tempfile.TemporaryDirectory() as scratch:
            for path in settings:
                _check_file(system, path)
            for each in (line, *starts):
                _check_command(system, each)
            command = [system.system_program("sh"), "-c", line]
            environment = system.environment | {"TMPDIR": scratch}
            output = system.run(command, environment, seconds=TIMEOUT_SECONDS)
    except EnforcerError as error:
        raise EnforcerError(f"{label} was not run: {error}") from None
    except ValueError:
        raise EnforcerError(f"{label} is not a shell command; correct it") from None
    except subprocess.TimeoutExpired:
        raise EnforcerError(
            f"{label} gave no answer in {TIMEOUT_SECONDS} s, and cannot prompt; run it first"
        ) from None
    except subprocess.CalledProcessError as error:
        check = (
            "name it by its full path" if error.returncode == _NOT_FOUND else "run it to see why"
        )
        raise EnforcerError(
            f"{label} ended with status {error.returncode}; {check} (it starts in /, and "
            f"{system.reading_limit()})"
        ) from None
    if not output.strip():
        raise EnforcerError(
            f"{label} printed nothing; run it to see why ({system.reading_limit()})"
        )
    return output


def has_program(name: str, variables: Mapping[str, str], projects: Iterable[str | None]) -> bool:
    return bool(shutil.which(name, path=HelperSystem(variables, projects).environment["PATH"]))


def _check_command(system: HelperSystem, line: str) -> None:
    for path in named_files(line, system.environment):
        _check_file(system, path)
    system.require_no_planted_link(spelled_paths(line, system.environment))


def _check_file(system: HelperSystem, path: str) -> None:
    if system.is_the_projects(path):
        raise EnforcerError(f"{quoted(path)} is in the project; move it out")
    require_closed(path)
    if os.path.isfile(path) and os.access(path, os.X_OK):
        system.program(path)
    elif os.path.lexists(path):
        system.require_trusted([path])
