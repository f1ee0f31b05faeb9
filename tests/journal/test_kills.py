import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "options",
    [
        pytest.param([], marks=pytest.mark.slow),
        pytest.param(["--postgres"], marks=pytest.mark.servers),
    ],
    ids=["sqlite", "pg"],
)
def test_no_kill_or_race_repeats_an_effect_or_loses_a_result(options):
    command = [sys.executable, "-m", "tests.journal.kills", "--random=30", "--races=2", *options]
    report = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert report["every step"].pop("kills") > 35
    assert report["random"].pop("kills") >= 30
    for counts in report.values():
        assert counts.pop("runs") == counts.pop("runs_done") > 0
        assert not any(counts.values())
