import shutil
from pathlib import Path

from enforcer.config.mcp import Server
from enforcer.user.planner.pins import Pin


def test_a_pin_of_version_1_is_still_found_and_read(tmp_path):
    """One that was no longer found would let a changed server in as new."""
    shutil.copytree(Path(__file__).with_name("pin-v1"), tmp_path / ".config/enforcer/mcp")
    listing = Pin(str(tmp_path), "notes", Server(command=["notes-server"])).read()
    assert listing.tools["send"]["description"] == "Send a note."
    assert listing.instructions == "Be helpful."
