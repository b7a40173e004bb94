"""Shows in seconds how much time and memory the fused ops save on this machine."""

import argparse
import sys

from absacap_models.allocator import keep_freed_memory

from .ops import accuracy
from .ops.cases import CASES
from .ops.contenders import OURS, Settings, build, contender_names, training_step
from .ops.inputs import make_arguments, make_upstream
from .ops.peaks import peak_bytes
from .ops.report import describe_machine
from .timing import seconds_per_call

TITLES = {
    "dual-abascap": "ABASCap's capsule layer",
    "dual-vision": "dual routing, 1152 capsules",
    "dense-mnist": "classic CapsNet layer, MNIST",
}
_SETTINGS = Settings(compile=False, rounds=3)
_MOST_PREDICTIONS = 2**20  # the check compares only a few samples of a large case, to be quick
_NOISE_BYTES = 1e6  # peaks closer than this cannot be told apart


def _show_memory(rivals: dict[str, str]) -> None:
    entries = [(CASES[name], contender) for name, rival in rivals.items() for contender in (OURS, rival)]
    peaks = peak_bytes(entries, _SETTINGS)
    if not peaks:
        print("\nPeak memory is measured only on Linux.")
        return
    print(f"\n{'Peak memory':30}{'PyTorch':>11}{'fused':>11}{'saved':>11}")
    for name, rival in rivals.items():
        theirs, ours = peaks[CASES[name], rival], peaks[CASES[name], OURS]
        saved = "–" if abs(theirs - ours) < _NOISE_BYTES else f"{1 - ours / max(theirs, _NOISE_BYTES):.0%}"
        print(f"{TITLES[name]:30}{theirs / 1e6:8.1f} MB{ours / 1e6:8.1f} MB{saved:>11}")


def main(argv: list[str] | None = None) -> int:
    argparse.ArgumentParser(prog="python -m bench.demo", description=__doc__).parse_args(argv)
    keep_freed_memory()
    print(describe_machine(_SETTINGS))
    print("Forward + backward, against the faster of textbook and factored PyTorch, without torch.compile.")
    print(f"\n{'Time':30}{'PyTorch':>11}{'fused':>11}{'speed-up':>11}", flush=True)
    rivals = {}
    for name, title in TITLES.items():
        case = CASES[name]
        place = case, _SETTINGS.device, _SETTINGS.dtype
        arguments, upstream = make_arguments(*place), make_upstream(*place)
        contenders = {key: build(key, case, _SETTINGS) for key in contender_names(case, _SETTINGS)}
        error, allowed = accuracy.check(contenders[OURS], case, arguments, upstream, _MOST_PREDICTIONS)
        if error > allowed:
            print(f"{title}: WRONG, with error {error:.1e} against float64; allowed {allowed:.1e}", file=sys.stderr)
            return 1
        steps = {key: training_step(contender, arguments, upstream) for key, contender in contenders.items()}
        seconds = seconds_per_call(steps, _SETTINGS.rounds)
        ours = seconds.pop(OURS)
        rivals[name], theirs = min(seconds.items(), key=lambda item: item[1])
        print(f"{title:30}{1e3 * theirs:8.2f} ms{1e3 * ours:8.2f} ms{theirs / ours:10.1f}×", flush=True)
    _show_memory(rivals)
    return 0


if __name__ == "__main__":
    sys.exit(main())
