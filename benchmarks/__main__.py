"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import subprocess
import sys
from pathlib import Path


def main() -> None:
    # Read, not imported: each benchmark gets a fresh process, so that none pays for another's imports or garbage.
    found = sorted(file.stem for file in Path(__file__).parent.glob("[!_]*.py") if "\ndef main(" in file.read_text())
    names = sys.argv[1:] or found
    if unknown := [name for name in names if name not in found]:
        sys.exit(f"No benchmark is named {', '.join(unknown)}. There are: {', '.join(found)}.")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
