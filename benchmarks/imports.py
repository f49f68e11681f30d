"""CPU to import Turnwire, beside the anthropic SDK, each in a fresh interpreter."""

import sys

from benchmarks.measure import command_cpu, duration, print_table, ratio

TARGETS = {
    "import turnwire": 0.08,
    "import turnwire; turnwire.parser('anthropic')": None,
    "import turnwire; turnwire.provider('anthropic:m')": None,
    "import anthropic": None,
}


def main() -> None:
    start = command_cpu([sys.executable, "-c", "pass"])
    seconds = {code: command_cpu([sys.executable, "-c", code]) - start for code in TARGETS}
    sdk = seconds["import anthropic"]
    rows = [(f"`{code}`", duration(cpu), ratio(cpu, sdk, target=TARGETS[code])) for code, cpu in seconds.items()]
    print_table("CPU beyond the interpreter's own start:", ("Program", "CPU", "Against `import anthropic`"), rows)


if __name__ == "__main__":
    main()
