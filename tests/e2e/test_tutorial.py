import os
import re
import subprocess
from pathlib import Path

from tests.support.live import GPUCO

ROOT = Path(__file__).parents[2]


def test_the_tutorials_commands_do_what_it_says(live):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S))
    live.env |= {"PATH": f"{os.path.dirname(GPUCO)}:{live.env['PATH']}", "GPUCO_HOME": str(live.work / "gpuco-home")}
    result = subprocess.run(["bash", "-ec", script], env=live.env, cwd=live.work, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for words in ("some failed", "out of GPU memory", "will not run", "all six are in\n", "By card", "0.96"):
        assert words in result.stdout
    assert (live.work / "report.html").exists()
