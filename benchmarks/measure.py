"""Timing and tables, shared by the benchmarks."""

import gc
import resource
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from inspect import isawaitable
from statistics import median


async def compare(
    runs: Mapping[str, Callable[[], Awaitable[object] | object]],
    *,
    rounds: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Each run's median CPU seconds, after one warm-up. They take turns, so that a busy spell falls on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            gc.collect()
            began = clock()
            if isawaitable(result := run()):
                await result
            samples[name].append(clock() - began)
    return {name: median(seconds[1:]) for name, seconds in samples.items()}


def command_cpu(command: Sequence[str], *, rounds: int = 5) -> float:
    """A command's median CPU seconds, after one warm-up."""
    samples = []
    for _ in range(rounds + 1):
        began = _children_cpu()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        samples.append(_children_cpu() - began)
    return median(samples[1:])


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:  # Or it would round to 1e+03 of the next unit.
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def ratio(ours: float, theirs: float, *, target: float | None = None) -> str:
    """`ours` as a multiple of `theirs`, marked if it is over the target."""
    missed = target is not None and ours / theirs > target
    return f"{ours / theirs:.3f}x" + (f" (over {target:g}x)" if missed else "")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
