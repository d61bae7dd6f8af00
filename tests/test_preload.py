import subprocess
import sys

SCRIPT = """
import pathlib, shutil, sys
from enforcer.preload import shelve

shelve("parcel")
assert "parcel" not in sys.modules
shutil.rmtree("parcel/inner")
pathlib.Path("parcel/__init__.py").write_text("VERSION = 'new'")
import parcel
print(parcel.VERSION)
"""


def test_a_shelved_package_outlives_its_files(tmp_path):
    (tmp_path / "parcel/inner").mkdir(parents=True)
    (tmp_path / "parcel/__init__.py").write_text("from .inner.version import VERSION")
    (tmp_path / "parcel/inner/__init__.py").touch()
    (tmp_path / "parcel/inner/version.py").write_text("VERSION = 'old'")
    ran = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert ran.stdout == b"old\n", ran.stderr
