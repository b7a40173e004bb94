"""Checks each op against float64, then times it beside plain PyTorch. Exits with 1 if a check fails."""

import argparse
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from absacap_models.allocator import keep_freed_memory

from absacap_kernels.backends import dispatch
from absacap_kernels.backends.cpu import native

from .ops import ceiling, report
from .ops.cases import GROUPS, select
from .ops.contenders import Settings
from .ops.measure import measure


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    groups = f"cases, groups ({', '.join(GROUPS)}) or all; default: main, and on a GPU also bandwidth"
    parser.add_argument("cases", nargs="*", metavar="CASE", help=groups)
    parser.add_argument("--list", action="store_true", help="show the cases and exit")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--backend", choices=dispatch.NAMES, default="auto")
    parser.add_argument(
        "--instruction-set",
        choices=native.INSTRUCTION_SETS,
        help="default: the widest. ATEN_CPU_CAPABILITY narrows torch, and then needs a TORCHINDUCTOR_CACHE_DIR of its "
        "own, since Inductor would run cached code for the wrong width",
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile and JAX: quick, but flattering"
    )
    parser.add_argument("--compile-ours", action="store_true", help="also time our own ops under torch.compile")
    parser.add_argument("--autocast", action="store_true", help="run the baselines under bfloat16 autocast")
    parser.add_argument("--no-memory", action="store_true", help="leave out peak memory")
    parser.add_argument("--csv", type=Path, default=Path("runs/bench.csv"), help="default: %(default)s")
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="also run the growth group, and plot it")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.list:
        print("\n".join(f"{name}: {' '.join(group)}" for name, group in GROUPS.items()))
        return 0
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if args.backend not in ("auto", "reference") and (reason := dispatch.why_unavailable(args.backend)):
        parser.error(f"--backend {args.backend} is unavailable, as {reason}")
    if args.compile_ours and args.no_compile:
        parser.error("--compile-ours compares with the compiled baselines, which --no-compile leaves out")
    if args.autocast and args.dtype != "float32":
        parser.error("--autocast is for float32 inputs")
    if args.plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib, which the bench extra installs")
    try:
        cases = select(args.cases or (["main", "bandwidth"] if args.device == "cuda" else ["main"]))
        cases |= GROUPS["growth"] if args.plot else {}
        report.write_csv(args.csv, [])
    except (ValueError, OSError) as error:
        parser.error(str(error))

    keep_freed_memory()
    native.instruction_set = args.instruction_set or native.instruction_set
    settings = Settings(args.device, getattr(torch, args.dtype), args.backend, not args.no_compile, not args.no_memory)
    settings = replace(settings, compile_ours=args.compile_ours, autocast=args.autocast)
    results = []
    for name, case in cases.items():
        results.append(measure(name, case, settings))
        print(report.progress_line(results[-1]), file=sys.stderr, flush=True)
        report.write_csv(args.csv, results)  # after each case, so that an interrupted run keeps what it has

    matmul, copy = ceiling.matmul_rate(settings.device, settings.dtype), ceiling.copy_rate(settings.device, 2**28)
    print(f"{report.describe_machine(settings)}.")
    print(f"Matrix product: {matmul / 1e9:.0f} GFLOP/s. Copy of 256 MiB, read + write: {copy / 1e9:.0f} GB/s.\n")
    print(report.markdown_table(results))
    if args.plot:
        from . import plot

        plot.main([str(args.csv), str(args.plot)])
    return int(any(rows[0].status == "failed" for rows in results))


if __name__ == "__main__":
    sys.exit(main())
