"""From each command's parsed arguments to its work and what it prints."""

import json
from argparse import Namespace
from collections import Counter
from dataclasses import fields, replace
from pathlib import Path

from ..configurations import choose_settings
from ..data.columns import find_column
from ..data.formats import open_table
from ..data.reading import examples_of, labelled_examples_of
from ..data.table import Reading, Table
from ..errors import InputError
from ..examples import DEFAULT_LABELS, Examples, missing_labels
from ..output.messages import is_first_process, say
from ..settings import override
from ..tasks import TASKS, Task, task_from_config
from ..tasks.metrics import format_metrics


def train(args: Namespace) -> None:
    from ..inference.evaluation import evaluate
    from ..training import run as training
    from ..training.pretrained import encoder_kind

    flags = {name: getattr(args, name) for name in ("epochs", "precision") if getattr(args, name)}
    settings = choose_settings(args.model, encoder_kind(args.encoder), args.task, args.config)
    settings = override(settings, dict(args.set) | flags, "--set")
    remarks: list[str] = []
    examples = _labelled(args.train, _reading(args), remarks)
    dev, test = (_labelled(path, _reading(args), remarks) if path else None for path in (args.dev, args.test))
    task = TASKS[args.task].for_training(examples)
    for others, path in ((dev, args.dev), (test, args.test)):
        if others:
            _check_aspects(task, others, path)
    say(*remarks)
    run = training.Run(
        model=args.model, encoder=args.encoder, task=task, settings=settings, seed=args.seed, backend=args.backend
    )
    training.train(run, examples, dev, args.out, args.resume)
    say(f"Saved the model to {args.out}")
    if test and is_first_process():
        from ..networks.runtime import training_device

        print(format_metrics(evaluate(args.out, test, args.backend, training_device(args.backend))))


def evaluate(args: Namespace) -> None:
    from ..inference.evaluation import evaluate
    from ..storage.model_folder import read_config

    config, remarks = read_config(args.folder), _unfinished(args.folder)
    examples = _labelled(args.file, replace(_reading(args), task=config["task"]), remarks)
    _check_aspects(task_from_config(config), examples, args.file)
    say(*remarks)
    metrics = evaluate(args.folder, examples, args.backend, args.device)
    print(json.dumps(metrics, indent=2) if args.json else format_metrics(metrics))


def predict(args: Namespace) -> None:
    from ..inference.predict_file import Job, predict_file
    from ..storage.model_folder import read_config

    reading = replace(_reading(args), task=read_config(args.folder)["task"], texts_only=bool(args.aspects))
    table = open_table(args.file, reading)
    job = Job(**{field.name: getattr(args, field.name) for field in fields(Job)})
    summary = predict_file(job, table, reading)
    say(*_unfinished(args.folder), *_notes(table), f"Wrote {args.out}" + (f" and {args.report}" if args.report else ""))
    print(summary)


def explain(args: Namespace) -> None:
    from ..inference.explaining import write_explanation

    explanations = write_explanation(args.folder, args.text, args.aspect, args.out)
    say(*_unfinished(args.folder), f"Wrote {args.out}")
    for one in explanations:
        where = "" if one.start is None else f" at {one.start} to {one.end}"
        print(f"{args.aspect}{where}: {one.sentiment}")


def inspect(args: Namespace) -> None:
    reading = _reading(args)
    table = open_table(args.file, reading)
    examples = examples_of(table, reading)
    found, skipped = Counter(example.label for example in examples), examples.skipped
    labels = {label: found[label] for label in DEFAULT_LABELS}
    columns = {role: find_column(table, role, reading) for role in ("text", "aspect", "label")}
    say(*_notes(table), *_warnings(args.file, examples))
    if columns["aspect"] is None:
        say(f"{args.file}: note: it has no aspects, so predict needs --aspects")
    if args.json:
        print(json.dumps({"examples": len(examples), "labels": labels, "skipped": dict(skipped)}, indent=2))
        return
    print(f"{table.format}: {len(examples) + skipped.total():,} records")
    if table.has_header:
        print(
            "Columns:", ", ".join(f"{role} is {table.columns[at]!r}" for role, at in columns.items() if at is not None)
        )
    used = labels | ({"without a label": found[None]} if found[None] else {})
    for heading, counts in (("Used", used), ("Skipped", dict(skipped.most_common()))):
        print(f"{heading}: {sum(counts.values()):,}")
        for name, count in counts.items():
            place = f", the first at {examples.first_skipped[name]}" if name in skipped else ""
            print(f"{count:10,} {name}{place}")


def download(args: Namespace) -> None:
    from ..data.download import download

    print(*download(args.name, args.out, args.mirror), sep="\n")


def reproduce(args: Namespace) -> None:
    from ..data.download import COLLECTIONS, cache
    from ..reproduce import report
    from ..reproduce.runs import Setup, cells_of, run_missing

    if args.plot and len(args.tables) > 1:
        raise InputError("--plot draws one table")
    data, cells = args.data or cache(), cells_of(args.tables, args.only)
    glove = args.glove or data / next(iter(COLLECTIONS["glove"].files))
    run_missing(
        cells, args.seeds, Setup(data=data, glove=glove, bert=args.bert, out=args.out, precision=args.precision)
    )
    print(*(report.markdown(name, args.out) for name in args.tables), sep="\n\n")
    if args.plot:
        report.plot(args.tables[0], args.out, args.plot)


def demo(args: Namespace) -> None:
    from .demo import run_demo

    run_demo(args.seed, args.backend)


def _reading(args: Namespace) -> Reading:
    return Reading(**{field.name: getattr(args, field.name) for field in fields(Reading) if field.name in args})


def _labelled(path: Path, reading: Reading, remarks: list[str]) -> Examples:
    """Its remarks wait until every file has been read, so that a mistake gets one line."""
    table = open_table(path, reading)
    examples = labelled_examples_of(table, reading)
    remarks += [*_notes(table), *_warnings(path, examples)]
    return examples


def _check_aspects(task: Task, examples: Examples, path: Path) -> None:
    """Fails before any slow work if the file has a category that the model cannot score."""
    try:
        for aspect in sorted({example.aspect for example in examples}):
            task.check_aspect(aspect)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _notes(table: Table) -> list[str]:
    return [f"{table.path}: note: {note}" for note in table.notes]


def _warnings(path: Path, examples: Examples) -> list[str]:
    return [f"{path}: warning: {warning}"] if (warning := missing_labels(examples, DEFAULT_LABELS)) else []


def _unfinished(folder: Path) -> list[str]:
    from ..storage.run_folder import UNFINISHED

    return [f"{folder}: note: training has not finished; this is its best epoch so far"] * (
        folder / UNFINISHED
    ).exists()
