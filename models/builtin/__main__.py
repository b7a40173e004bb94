"""`python -m absacap_models.builtin train` makes the built-in model, and `measure` scores it. See docs/builtin.md."""

import argparse
import json
import logging
import sys
from dataclasses import fields
from pathlib import Path

from ..allocator import keep_freed_memory
from ..data.download import cache
from ..errors import InputError, as_input_error
from ..storage.locating import BUILTIN
from .corpus import DOMAINS, Corpus
from .measuring import ROWS, Measuring
from .recipe import Recipe

_CHOICES = {"held_out": DOMAINS, "precision": ("float32", "bfloat16")}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m absacap_models.builtin", description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, dest="command")
    train = commands.add_parser("train", help="train it, or go on from the checkpoint in --work")
    train.add_argument("--out", type=Path, required=True, help="the model's folder, whose files are replaced")
    for field in fields(Recipe):
        flag, choices = f"--{field.name.replace('_', '-')}", _CHOICES.get(field.name)
        train.add_argument(flag, type=type(field.default), default=field.default, choices=choices, help="(%(default)s)")
    measure = commands.add_parser("measure", help="score it on the test sets")
    measure.add_argument("rows", nargs="+", choices=ROWS)
    measure.add_argument("--out", type=Path, required=True, help="a JSON file, whose other rows are kept")
    measure.add_argument("--model", default=BUILTIN, help="(%(default)s)")
    measure.add_argument("--encoder", default=Recipe.encoder, help="of all-labels (%(default)s)")
    measure.add_argument("--seeds", type=int, default=1, help="of few-labels and all-labels (%(default)s)")
    measure.add_argument("--precision", choices=_CHOICES["precision"], default="float32", help="of their training")
    for command in (train, measure):
        command.add_argument("--data", type=Path, default=cache(), help="holds mams, dmaste, tsa-md and semeval14")
        command.add_argument("--work", type=Path, default="runs/builtin", help="for checkpoints (%(default)s)")
    args = parser.parse_args(argv)
    try:
        with as_input_error(args.work):
            args.work.mkdir(parents=True, exist_ok=True)
        (_train if args.command == "train" else _measure)(args)
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


def _train(args: argparse.Namespace) -> None:
    from .finishing import finish
    from .training import train

    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    corpus = Corpus(args.data, recipe.held_out)
    state = train(recipe, corpus, args.work / "checkpoint.pt")
    print(json.dumps(finish(recipe, corpus, state, args.out), indent=1))


def _measure(args: argparse.Namespace) -> None:
    measuring = Measuring(**{field.name: getattr(args, field.name) for field in fields(Measuring)})
    for row in args.rows:
        print(json.dumps({row: measuring.record(row)}, indent=1))


if __name__ == "__main__":
    keep_freed_memory()
    logging.basicConfig(format="%(asctime)s %(message)s", stream=sys.stderr)
    logging.getLogger(__package__).setLevel(logging.INFO)
    main()
