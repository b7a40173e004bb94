"""From a file to examples, with every record either used or counted as skipped."""

from collections import Counter
from collections.abc import Mapping

from ..errors import InputError, PathLike
from ..examples import Example, Examples, describe
from ..text.mentions import MAX_ASPECT, find_mentions, fold, readable
from .columns import find_column, missing_column
from .formats import open_table
from .labels import CONFLICT, Labels
from .records import Record, Records
from .table import Reading, Table


def read_examples(
    path: PathLike,
    task: str = "atsa",
    *,
    text_column: str | None = None,
    aspect_column: str | None = None,
    label_column: str | None = None,
    label_map: Mapping[str, str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Examples:
    """Reads a data file's annotations. Its content tells its format.

    Args:
        path: A spreadsheet, JSON, SemEval XML or another of the formats in docs/data.md.
        task: "atsa" reads aspect terms, and "acsa" categories.
        text_column, aspect_column, label_column: A column's name, where it is not a usual one.
        label_map: From each of the file's codes to its label, such as {"0": "negative", "1": "positive"}.
        sheet: Of a workbook in which several sheets hold texts.
        encoding: Such as "cp1252". By default UTF-8, or what a byte-order mark says.

    Returns:
        A list of `Example`, in the file's order. Its attribute `skipped` counts the other records by reason.

    Raises:
        InputError: The file cannot be used.

    >>> from pathlib import Path
    >>> _ = Path("mine.csv").write_text("text,aspect,label\\nGood soup,soup,positive\\nGood soup,tea,neutral")
    >>> examples = read_examples("mine.csv")
    >>> examples
    [Example(text='Good soup', aspect='soup', start=5, end=9, label='positive')]
    >>> dict(examples.skipped)
    {'term not in text': 1}
    """
    reading = Reading(
        task=task,
        text_column=text_column,
        aspect_column=aspect_column,
        label_column=label_column,
        label_map=label_map,
        sheet=sheet,
        encoding=encoding,
    )
    return examples_of(open_table(path, reading), reading)


def labelled_examples_of(table: Table, reading: Reading) -> Examples:
    """The examples that can be trained on or scored; at least one."""
    for role in ("text", "aspect", "label"):
        if find_column(table, role, reading) is None:
            if not table.has_header:
                raise InputError(f"{table.path}: this {table.format} file has texts but no aspects or labels")
            raise missing_column(table.path, table.columns, role, reading)
    found = examples_of(table, reading)
    labelled = Examples(example for example in found if example.label is not None)
    labelled.skipped.update(found.skipped)
    labelled.skipped.update("no label" for example in found if example.label is None)
    if not labelled:
        raise InputError("; ".join([f"{table.path}: nothing to use: {describe(labelled)}", *table.notes]))
    return labelled


def examples_of(table: Table, reading: Reading) -> Examples:
    records, label_column = Records(table, reading), find_column(table, "label", reading)
    if records.aspect_column is None and label_column is not None:
        raise missing_column(table.path, table.columns, "aspect", reading)
    examples, labels, repeats = Examples(), Labels(reading.label_map), Counter[tuple[str, str]]()
    for record in records:
        try:
            label = None if label_column is None else labels.name(record.cells[label_column])
            outcome = _example(record, label, reading.task, repeats)
        except InputError as error:
            raise table.error(record.number, error) from error
        if isinstance(outcome, str):
            examples.skipped[outcome] += 1
            examples.first_skipped.setdefault(outcome, f"{table.unit} {record.number}")
        else:
            examples.append(outcome)
    try:
        if table.has_header:  # The field's own formats have one coding.
            labels.check_coding()
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    return examples


def _example(record: Record, label: str | None, task: str, repeats: Counter[tuple[str, str]]) -> Example | str:
    """Or the reason to skip the record."""
    text, aspect = readable(record.text), readable(record.aspect)
    if label == CONFLICT:
        return CONFLICT
    if not text.strip():
        return "empty text"
    if not aspect:
        return "no target"
    if len(aspect) > MAX_ASPECT:
        return "aspect too long"
    if task == "acsa":
        return Example(text=text, aspect=aspect.strip(), label=label)
    if record.span is None:
        mentions = find_mentions(text, aspect)
        if not mentions:
            return "term not in text"
        # Records that repeat a text and its term take its mentions in turn.
        aspect, (start, end) = aspect.strip(), mentions[repeats[text, fold(aspect)] % len(mentions)]
        repeats[text, fold(aspect)] += 1
    else:
        start, end = record.span
        if fold(aspect) not in fold(text):
            return "term not in text"
        if not 0 <= start <= end <= len(text):
            raise InputError(f"the span {start} to {end} of {aspect!r} is outside its {len(text)}-character text")
        if fold(aspect) != fold(text[start:end]):
            return "term not at its span"
    return Example(text=text, aspect=aspect, start=start, end=end, label=label)
