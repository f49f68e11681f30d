import subprocess
import sys
from pathlib import Path


def test_the_demo_shows_a_whole_turn_and_a_killed_one_that_finishes(tmp_path):
    demo = Path(__file__).parents[2] / "examples" / "demo.py"
    run = subprocess.run([sys.executable, demo], capture_output=True, encoding="utf-8", cwd=tmp_path, check=True)
    _, whole, killed, recovered = run.stdout.split("\n== ")
    assert "✓ done" in whole
    assert "✓ done" not in killed
    assert killed.partition("\n")[2].rstrip() in recovered
    before, _, after = recovered.partition("↻ EXECUTION_INTERRUPTED")
    assert (before.count("result of"), after.count("result of"), "✗" in recovered) == (2, 0, False)
    assert whole[whole.rindex("│") : whole.rindex("✓")] in after
    assert after.endswith("messages: user, assistant, tool, assistant.\n")
    assert list(tmp_path.iterdir()) == []
