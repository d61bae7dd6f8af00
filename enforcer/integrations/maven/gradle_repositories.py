"""Finds the repositories that the user's Gradle knows before it reads a project.

Those are the built-in ones and any whose URL an init script spells out. Running Gradle to ask
would take seconds, and would run those scripts.
"""

import glob
import re
from collections.abc import Iterator

from enforcer.integrations.common.package_clients import Index, PackageClient, UserSystem
from enforcer.integrations.maven import installs

# The classes whose constants are mavenCentral(), google() and gradlePluginPortal().
_BUILT_IN = {
    "lib/gradle-core-api-*.jar": "org/gradle/api/artifacts/ArtifactRepositoryContainer.class",
    "lib/plugins/gradle-dependency-management-*.jar": (
        "org/gradle/api/internal/artifacts/BaseRepositoryFactory.class"
    ),
}
_CONSTANT = rb"(?s)\x01\x00(.)(?=https://)"  # in a class file: a short string, and its length
_STRING_OR_COMMENT = r"""(?s)("(?:\\.|[^"\n])*"|'(?:\\.|[^'\n])*')|//[^\n]*|/\*.*?\*/"""
_TOKEN = r"""["']([^"'\n]*)["']|\w+|[{}]"""
_PROPERTY = r"(?m)^[ \t]*(?:systemProp\.)?([\w.]+)[ \t]*[=:][ \t]*(\S+)"
_DEFINITION = r"""(\w+)\s*=\s*["']([^"'\n]*)["']"""


def _gradle(system: UserSystem) -> list[Index]:
    environment = system.environment
    home = environment.get("GRADLE_USER_HOME") or f"{environment.get('HOME')}/.gradle"
    install = installs.find(system, "gradle", f"{home}/wrapper/dists", "lib/gradle-core-api-*.jar")

    def text_of(file: str) -> str:
        return (system.read_settings(file) or b"").decode("utf-8-sig", "replace")

    settings = text_of(f"{home}/gradle.properties").replace("\\:", ":")
    properties = dict(re.findall(_PROPERTY, settings))
    scripts = [f"{home}/init.gradle", f"{home}/init.gradle.kts"]
    for directory in filter(None, (home, install)):
        found = sorted(glob.glob(f"{glob.escape(directory)}/init.d/*"))
        scripts += [each for each in found if each.endswith((".gradle", ".gradle.kts"))]
    urls = [url for script in scripts for url in _in_script(text_of(script), properties)]
    if install or not urls:
        for jars, name in _BUILT_IN.items():
            code = installs.jar_entry(system, install, jars, name)
            for start in re.finditer(_CONSTANT, code):
                urls.append(code[start.end() :][: ord(start[1])].decode())
    return [Index(url) for url in urls]


def _in_script(script: str, properties: dict[str, str]) -> Iterator[str]:
    """The URLs inside `repositories { }`, written out or as the name of a variable or property."""
    script = re.sub(_STRING_OR_COMMENT, lambda found: found[1] or " ", script)
    values = properties | dict(re.findall(_DEFINITION, script))
    values.pop("url", None)  # the repository's own setting
    blocks: list[str] = []
    previous = ""
    for token in re.finditer(_TOKEN, script):
        word = token[0] if token[1] is None else token[1]
        if token[0] == "{":
            blocks.append(previous)
        elif token[0] == "}":
            blocks = blocks[:-1]
        elif "repositories" in blocks and "publishing" not in blocks:
            value = values.get(word.strip("${}"), word)
            if re.fullmatch(r"https?://[^\s$]+", value):
                yield value
        previous = word


GRADLE = PackageClient("gradle", "maven.download", "GRADLE_USER_HOME", _gradle)
