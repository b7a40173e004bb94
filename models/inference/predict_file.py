"""`absacap predict`: from a file of reviews to a file of predictions, a few thousand rows at a time."""

import codecs
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..data.columns import missing_column
from ..data.records import Record, Records
from ..data.table import Reading, Table
from ..errors import InputError
from ..output.pages import check_page_name, write_page
from ..output.summary import Summary
from ..output.tables import Score, Sheet, writer_for
from ..predictor import Prediction, answer
from ..settings import BATCH_SIZE
from ..storage.atomic import check_not_among, replacing
from ..storage.model_folder import read_config, restore
from ..tasks import Question, Task, task_from_config

ADDED = ("row", "aspect", "start", "end", "sentiment", "score_negative", "score_neutral", "score_positive", "status")

# A chunk is sorted by length before it is cut into batches, so a larger one wastes less on padding.
_CHUNK_BATCHES, _CHUNK_CHARACTERS = 32, 4_000_000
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


def predict_file(job: Job, table: Table, reading: Reading) -> Summary:
    open_writer, task = writer_for(job.out), task_from_config(read_config(job.folder))
    check_not_among(job.out, "--out", [table.path], "the input file")
    if job.report:
        check_page_name(job.report, "--report")
        check_not_among(job.report, "--report", [table.path, job.out], "the input file or --out")
    records = Records(table, reading)
    total = _check_rows(job, records, reading, task)

    # The input's own aspect column serves as the output's.
    shares_aspect = records.aspect_column is not None and table.columns[records.aspect_column] == "aspect"
    sheet, summary = _sheet(job.out, records, shares_aspect), Summary(task.labels, quoting=job.report is not None)
    with ExitStack() as stack:
        page = stack.enter_context(replacing(job.report)) if job.report else None
        write = stack.enter_context(open_writer(stack.enter_context(replacing(job.out)), sheet))
        network, tokenizer = restore(job.folder, job.backend, job.device)
        for chunk in _with_progress(_chunks(records, job), total):
            questions = [
                Question(row, record.text, aspect, record.span)
                for row, record in chunk.items()
                for aspect in job.aspects or [record.aspect]
            ]
            for prediction in answer(network.eval(), tokenizer, questions, job.batch_size):
                record = chunk[prediction.row]
                write(record.cells + _added_cells(prediction, shares_aspect))
                summary.add(prediction, record.text)
        if page:
            write_page(page, "report.html", labels=task.labels, summary=summary, source=table.path.name)
    return summary


def _check_rows(job: Job, records: Records, reading: Reading, task: Task) -> int:
    """Counts the rows. A mistake in the last of them is found now, not after an hour of scoring."""
    table = records.table
    if not job.aspects and records.aspect_column is None:
        example = ",".join(task.categories.names[:3] or ["service", "price"])
        if table.has_header:
            raise missing_column(table.path, table.columns, "aspect", reading, f"give --aspects {example}")
        raise InputError(f"{table.path}: this {table.format} file has no aspects; give --aspects {example}")
    for aspect in job.aspects:
        task.check_aspect(aspect)
    total = 0
    for record in records:
        total += 1
        if record.aspect:
            try:
                task.check_aspect(record.aspect)
            except InputError as error:
                raise table.error(record.number, error) from error
    return total


def _sheet(out: Path, records: Records, shares_aspect: bool) -> Sheet:
    table = records.table
    added = [name for name in ADDED if not (shares_aspect and name == "aspect")]

    def own(name: str) -> str:
        if name in added:
            while name in added or name in table.columns:
                name = f"input_{name}"
        return name

    untyped = set() if table.typed else set(range(len(table.columns))) - {records.text_column, records.aspect_column}
    with table.path.open("rb") as file:  # Excel needs the mark to open UTF-8, and writes one itself.
        marked = table.format == "XLSX" or file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE))
    return Sheet(
        name=out, columns=[*map(own, table.columns), *added], untyped=frozenset(untyped), byte_order_mark=marked
    )


def _added_cells(prediction: Prediction, shares_aspect: bool) -> list[Any]:
    lengths = prediction.score_negative, prediction.score_neutral, prediction.score_positive
    scores = [None if length is None else Score(round(length, 8)) for length in lengths]
    aspect = [] if shares_aspect else [prediction.aspect]
    return [prediction.row, *aspect, prediction.start, prediction.end, prediction.sentiment, *scores, prediction.status]


def _chunks(records: Records, job: Job) -> Iterator[dict[int, Record]]:
    chunk: dict[int, Record] = {}
    characters, most = 0, _CHUNK_BATCHES * max(BATCH_SIZE, job.batch_size)
    for row, record in enumerate(records):
        chunk[row] = record
        characters += len(record.text)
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
