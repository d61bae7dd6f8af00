"""Every benchmark, one after another. Each moves into namespaces of its own, so each is a process.

usage: python -m bench [NAME]...
"""

import subprocess
import sys

NAMES = ("files", "held", "signals", "check", "hook", "gateway", "journal", "load")

failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
