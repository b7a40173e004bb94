"""`absacap predict`: from a file of reviews to a file of predictions, a few thousand rows at a time."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..data.columns import missing_column
from ..data.records import Defects, Record, Source
from ..data.table import Reading, characters_in
from ..errors import InputError
from ..output.messages import say
from ..output.pages import check_page_name, write_page
from ..output.summary import Summary
from ..output.tables import Score, Sheet, kind_of, writer_for
from ..predictor import CHUNK_BATCHES, Prediction, answer
from ..settings import BATCH_SIZE
from ..storage.atomic import check_not_among, replacing
from ..storage.model_folder import read_config, restore
from ..tasks import Question, Task, task_from_config
from ..text.coverage import few_known_words, sampling_step
from ..text.mentions import readable

_CHUNK_CHARACTERS = 4_000_000
_SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True, kw_only=True)
class Job:
    folder: Path
    out: Path
    report: Path | None = None
    aspects: Sequence[str] = ()  # Asked of every row, in place of a column
    batch_size: int = BATCH_SIZE
    backend: str = "auto"
    device: str = "cpu"
    precision: str = "float32"


def added_columns(labels: Sequence[str]) -> dict[str, type]:
    scores = dict.fromkeys((f"score_{label}" for label in labels), float)
    return {"row": int, "aspect": str, "start": int, "end": int, "sentiment": str, **scores, "status": str}


def predict_file(job: Job, source: Source, reading: Reading) -> Summary:
    open_writer, task = writer_for(job.out), task_from_config(read_config(job.folder))
    check_not_among(job.out, "--out", [source.path], "the input file")
    if job.report:
        check_page_name(job.report, "--report")
        check_not_among(job.report, "--report", [source.path, job.out], "the input file or --out")
    _check_aspects(job, source, reading, task)
    total, kinds = _survey(job, source, task)

    # The input's own aspect column serves as the output's.
    shares_aspect = not job.aspects and "aspect" in source.roles and source.columns[source.roles["aspect"]] == "aspect"
    sheet, summary = (
        _sheet(job.out, source, kinds, task, shares_aspect),
        Summary(task.labels, quoting=job.report is not None),
    )
    sample: list[str] = []
    with ExitStack() as stack:
        page = stack.enter_context(replacing(job.report)) if job.report else None
        write = stack.enter_context(open_writer(stack.enter_context(replacing(job.out)), sheet))
        network, tokenizer = restore(job.folder, job.backend, job.device)

        from ..networks.runtime import set_precision

        if warning := set_precision(network, job.precision):
            say(f"warning: {warning}")
        step = sampling_step(total)
        for chunk in _with_progress(_chunks(source, job), total):
            sample += [readable(record.text[:1000]) for row, record in chunk.items() if row % step == 0]
            questions = (question for row, record in chunk.items() for question in _questions(job, row, record))
            for prediction in answer(network.eval(), tokenizer, questions, job.batch_size):
                record = chunk[prediction.row]
                write(record.cells + _added_cells(prediction, task, shares_aspect))
                summary.add(prediction, record.text)
        summary.warning = few_known_words(tokenizer, sample, network.config.known_words, least=10)
        if page:
            write_page(page, "report.html", labels=task.labels, summary=summary, source=source.path.name)
    return summary


def _rows(source: Source) -> Iterator[Record]:
    if not source.row_per_annotation:
        return iter(source)
    return (
        record._replace(annotations=[annotation], cells=[*record.cells, *annotation.cells])
        for record in source
        for annotation in record.annotations
    )


def _questions(job: Job, row: int, record: Record) -> list[Question]:
    """At least one."""
    if job.aspects or not record.annotations:
        return [
            Question(row, record.text, aspect, status=record.defect and "malformed") for aspect in job.aspects or [""]
        ]
    return [
        Question(row, record.text, one.aspect or "", one.span, (record.defect or one.defect) and "malformed")
        for one in record.annotations
    ]


def _check_aspects(job: Job, source: Source, reading: Reading, task: Task) -> None:
    if not job.aspects and not source.has_aspects:
        example = ",".join(task.categories.names[:3] or ["service", "price"])
        if source.has_header:
            raise missing_column(source.path, source.columns, "aspect", reading, f"give --aspects {example}")
        raise InputError(f"{source.path}: this {source.format} file has no aspects; give --aspects {example}")
    for aspect in job.aspects:
        task.check_aspect(aspect)


def _survey(job: Job, source: Source, task: Task) -> tuple[int, list[Any]]:
    """Counts the rows, and finds their columns' types. A mistake is found now, not after an hour of scoring."""
    total, defects = 0, Defects(source)
    kinds: list[set[type]] = [set() for _ in source.columns]
    needs_kinds = job.out.suffix.lower() == ".parquet" and source.arrow_types is None
    for record in _rows(source):
        total += 1
        annotations = [] if job.aspects else record.annotations
        if defect := record.defect or (
            annotations and all(one.defect for one in annotations) and annotations[0].defect
        ):
            defects.add("malformed", record.number, defect)
        for annotation in annotations:
            try:
                if annotation.aspect:
                    task.check_aspect(annotation.aspect)
            except InputError as error:
                raise source.error(annotation.number or record.number, error) from error
        for kind, cell in zip(kinds, record.cells, strict=True) if needs_kinds else ():
            kind.add(kind_of(cell))
    defects.check(total)
    return total, source.arrow_types or kinds


def _sheet(out: Path, source: Source, kinds: list[Any], task: Task, shares_aspect: bool) -> Sheet:
    added = {
        name: kind for name, kind in added_columns(task.labels).items() if not (shares_aspect and name == "aspect")
    }

    def own(name: str) -> str:
        if name in added:
            while name in added or name in source.columns:
                name = f"input_{name}"
        return name

    texts = {source.roles["text"], source.roles.get("aspect")}
    return Sheet(
        name=out,
        columns=[*map(own, source.columns), *added],
        untyped=frozenset(() if source.typed else (at for at in range(len(source.columns)) if at not in texts)),
        byte_order_mark=source.for_excel,
        kinds=[*kinds, *({kind} for kind in added.values())],
    )


def _added_cells(prediction: Prediction, task: Task, shares_aspect: bool) -> list[Any]:
    scores: list[Any] = [Score(round(score, 8)) for score in prediction.scores.values()] or [None] * len(task.labels)
    aspect = [] if shares_aspect else [prediction.aspect]
    return [prediction.row, *aspect, prediction.start, prediction.end, prediction.sentiment, *scores, prediction.status]


def _chunks(source: Source, job: Job) -> Iterator[dict[int, Record]]:
    """Of rows. `answer` cuts a chunk again by its mentions."""
    chunk: dict[int, Record] = {}
    characters, most = 0, CHUNK_BATCHES * max(BATCH_SIZE, job.batch_size)
    for row, record in enumerate(_rows(source)):
        chunk[row] = record
        characters += characters_in(record.cells)
        if len(chunk) * max(1, len(job.aspects)) >= most or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = {}, 0
    if chunk:
        yield chunk


def _with_progress(chunks: Iterator[dict[int, Record]], total: int) -> Iterator[dict[int, Record]]:
    """A bar on a terminal, and otherwise a line now and then."""
    done, said = 0, time.monotonic()
    with tqdm(desc="Predicting", total=total, unit=" rows", leave=False, disable=None) as bar:
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            bar.update(len(chunk))
            if bar.disable and time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                print(f"Predicted {done:,} of {total:,} rows", file=sys.stderr)
                said = time.monotonic()
