"""The output's files survive a crash."""

import pytest

from streamsample.config.sources import Outputs
from streamsample.core.times import system_clock
from streamsample.errors import InputError
from streamsample.transport.files.output import FileOutput


def test_a_write_cut_short_by_a_crash_is_dropped(tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(b'{"n":1}\n{"n":')
    output = FileOutput(tmp_path, Outputs(), system_clock)
    assert output.journal_after(0) == ([b'{"n":1}\n'], 8, False)
    output.write("journal", b'{"n":2}\n')
    assert list(output.read("journal")) == [b'{"n":1}\n', b'{"n":2}\n']
    with pytest.raises(InputError, match="restore it"):
        output.journal_after(99)
