"""The journal's readers. The input is one record, and also a change to a signed journal.

Any line is passed over, or is told and exported without an exception or a control character.
A finished journal that was changed in any way never verifies as intact.
"""

import json
import tempfile
from pathlib import Path

from enforcer.journal import draft, keys, narrate, ocsf, records, store
from enforcer.journal.chain import JournalError
from enforcer.journal.digest import Digest
from enforcer.journal.verify import verify

_SAMPLE = Path(__file__).parents[1] / "tests/journal/format-1"
_SIGNED = (_SAMPLE / "steered" / store.JOURNAL).read_bytes()
_KEY = keys.public_key(_SAMPLE / "steered" / store.PUBLIC_KEY)
_LINES = _SIGNED.splitlines()
_STARTED = records.parse(_LINES[0])
SEEDS = list({json.loads(line)["event"]: line for line in _LINES}.values())
WORDS = [
    *b'null true [] {} -1 1e999 NaN \\ud800 \\u001b \\n "ttl": "count": "samples":'.split(),
    *(b'"%b"' % event for event in b"asked answered observed workflow delegated returned".split()),
]


def check(data: bytes) -> None:
    if record := records.parse(data):
        Digest().add(record)
        told = narrate.describe(record)
        assert all(text.isprintable() for text in _strings(told)), ascii(told)
        json.dumps(list(ocsf.events([_STARTED, record])), allow_nan=False)
        assert all(line.isprintable() for line in draft.profile("r", iter([_STARTED, record])))
    start = int.from_bytes(data[:2]) % len(_SIGNED)
    changed = _SIGNED[:start] + data[3:] + _SIGNED[start + sum(data[2:3]) :]
    with tempfile.NamedTemporaryFile() as file:
        file.write(changed)
        file.flush()
        try:
            verdict = verify(Path(file.name), _KEY)
        except JournalError:
            return
    assert (verdict.state == "intact") == (changed == _SIGNED), verdict
    assert verdict.message.isprintable()


def _strings(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for each in value for text in _strings(each)]
    return [value] if isinstance(value, str) else []
