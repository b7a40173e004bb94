"""From each command's parsed arguments to its work and what it prints."""

import json
from argparse import Namespace
from collections import Counter
from dataclasses import fields, replace
from pathlib import Path

from ..configurations import choose_settings
from ..data.formats import open_source
from ..data.reading import examples_of, labelled_examples_of
from ..data.records import Source
from ..data.table import Reading
from ..errors import InputError
from ..examples import Examples, missing_labels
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
    task = TASKS[args.task].for_training(examples, _reading(args).labels)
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
    task = task_from_config(config)
    examples = _labelled(args.file, _reading(args, task), remarks)
    _check_aspects(task, examples, args.file)
    say(*remarks)
    metrics = evaluate(args.folder, examples, args.backend, args.device, args.precision)
    print(json.dumps(metrics, indent=2) if args.json else format_metrics(metrics))


def predict(args: Namespace) -> None:
    from ..inference.predict_file import Job, predict_file
    from ..storage.model_folder import read_config

    reading = replace(_reading(args, task_from_config(read_config(args.folder))), texts_only=bool(args.aspects))
    source = open_source(args.file, reading)
    job = Job(**{field.name: getattr(args, field.name) for field in fields(Job)})
    summary = predict_file(job, source, reading)
    say(
        *_unfinished(args.folder), *_notes(source), f"Wrote {args.out}" + (f" and {args.report}" if args.report else "")
    )
    print(summary)
    if summary.warning:
        say(f"{args.file}: warning: {summary.warning}")


def explain(args: Namespace) -> None:
    from ..inference.explaining import write_explanation

    explanations = write_explanation(args.folder, args.text, args.aspect, args.out)
    say(*_unfinished(args.folder), f"Wrote {args.out}")
    for one in explanations:
        where = "" if one.start is None else f" at {one.start} to {one.end}"
        print(f"{args.aspect}{where}: {one.sentiment}")


def export(args: Namespace) -> None:
    from ..inference.export import export

    export(args.folder, args.out)
    say(*_unfinished(args.folder), f"Wrote {args.out}")


def inspect(args: Namespace) -> None:
    reading = _reading(args)
    source = open_source(args.file, reading)
    examples = examples_of(source, reading)
    found, skipped = Counter(example.label for example in examples), examples.skipped
    labels = {label: found[label] for label in reading.labels}
    say(*_notes(source), *_warnings(args.file, examples, reading))
    if not source.has_aspects:
        say(f"{args.file}: note: it has no aspects, so predict needs --aspects")
    if args.json:
        print(json.dumps({"examples": len(examples), "labels": labels, "skipped": dict(skipped)}, indent=2))
        return
    print(f"{source.format}: {len(examples) + skipped.total():,} records")
    if source.has_header:
        print("Columns:", ", ".join(f"{role} is {source.columns[at]!r}" for role, at in source.roles.items()))
    used = labels | ({"without a label": found[None]} if found[None] else {})
    for heading, counts in (("Used", used), ("Skipped", dict(skipped.most_common()))):
        print(f"{heading}: {sum(counts.values()):,}")
        for name, count in counts.items():
            place = f", the first at {examples.first_skipped[name]}" if heading == "Skipped" else ""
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


def _reading(args: Namespace, task: Task | None = None) -> Reading:
    """With a saved model's `task`, its own name and labels."""
    given = {field.name: value for field in fields(Reading) if (value := getattr(args, field.name, None)) is not None}
    if task:
        if set(given.get("labels", task.labels)) != set(task.labels):
            raise InputError(f"--labels: the model's labels are {', '.join(task.labels)}; leave the flag out")
        given |= {"task": task.name, "labels": task.labels}
    return Reading(**given)


def _labelled(path: Path, reading: Reading, remarks: list[str]) -> Examples:
    """Its remarks wait until every file has been read, so that a mistake gets one line."""
    source = open_source(path, reading)
    examples = labelled_examples_of(source, reading)
    remarks += [*_notes(source), *_warnings(path, examples, reading)]
    return examples


def _check_aspects(task: Task, examples: Examples, path: Path) -> None:
    """Fails before any slow work if the file has a category that the model cannot score."""
    try:
        for aspect in sorted({example.aspect for example in examples}):
            task.check_aspect(aspect)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _notes(source: Source) -> list[str]:
    return [f"{source.path}: note: {note}" for note in source.notes]


def _warnings(path: Path, examples: Examples, reading: Reading) -> list[str]:
    return [f"{path}: warning: {warning}"] if (warning := missing_labels(examples, reading.labels)) else []


def _unfinished(folder: Path) -> list[str]:
    from ..storage.run_folder import UNFINISHED

    return [f"{folder}: note: training has not finished; this is its best epoch so far"] * (
        folder / UNFINISHED
    ).exists()
