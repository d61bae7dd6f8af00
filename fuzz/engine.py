"""Runs one harness under atheris. The arguments are its name, a scratch directory, libFuzzer's."""

import sys
import tempfile
from importlib import import_module

import atheris

_, name, tempfile.tempdir, *flags = sys.argv
with atheris.instrument_imports(include=["enforcer", "fuzz"]):
    harness = import_module(f"fuzz.{name}")
atheris.Setup([name, *flags], harness.check)
atheris.Fuzz()
