"""Other sandboxes, each set to allow writing in the project and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.isolation import CHECKOUT

HOME = CHECKOUT / ".venv-rivals"
SRT = HOME / "node_modules" / ".bin" / "srt"
# sandlock's Python package has no command line.
SANDLOCK = """
import os, sys
from sandlock import Sandbox
readable = ["/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev"]
sandbox = Sandbox(fs_readable=readable, fs_writable=[os.getcwd(), "/dev/null", "/var/tmp"])
result = sandbox.run(sys.argv[1:])
sys.exit(0 if result.success else result.stderr.decode() or 1)
"""


def install():
    """Needs the network, so it comes before the benchmark leaves it."""
    if not SRT.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
        subprocess.run([HOME / "bin" / "pip", "install", "-q", "sandlock==0.9.0"], check=True)
        package = "@anthropic-ai/sandbox-runtime@0.0.78"
        subprocess.run(["npm", "install", "--silent", "--prefix", HOME, package], check=True)


def prefixes(project: Path):
    settings = project.parent / "srt.json"
    files = {"denyRead": [], "allowWrite": [str(project)], "denyWrite": []}
    network = {"allowedDomains": [], "deniedDomains": []}
    settings.write_text(json.dumps({"filesystem": files, "network": network}))
    bubblewrap = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /var/tmp"
    return {
        "bubblewrap": [*bubblewrap.split(), "--bind", project, project],
        "srt": [SRT, "--settings", settings, "--"],
        "sandlock": [HOME / "bin" / "python", "-c", SANDLOCK],
    }
