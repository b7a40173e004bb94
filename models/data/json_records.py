"""JSON Lines, a JSON list of records, and BERT-PT's object of records by id."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from ..errors import InputError
from ..text.mentions import find_mentions
from .limits import MAX_COLUMNS, MAX_NESTING, MAX_WHOLE_MIB, check_size
from .table import Row, Table
from .text_file import TextFile

Records = Callable[[], Iterable[tuple[int, Any]]]

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # pandas writes a missing value as NaN.


def read_json(file: TextFile, head: str) -> Table:
    # A document's first line is all of it, or does not close it.
    if not head.startswith("[") and not re.match(r"\{\s*[\r\n]", head):
        lines = [line.rstrip() for line in islice(filter(str.strip, file.lines(MAX_WHOLE_MIB << 20)), 2)]
        if len(lines) == 2 and lines[0].endswith("}"):
            return _table(file, "JSON Lines", "line", lambda: _lines(file))
    check_size(file.path, file.path.stat().st_size, MAX_WHOLE_MIB, "a JSON document (JSON Lines may be larger)")
    document = _parse("".join(file.lines(MAX_WHOLE_MIB << 20)), file, 1)
    if isinstance(document, dict):
        by_id = document and all(isinstance(record, dict) for record in document.values())
        document = _with_spans(document) if by_id else [document]
    return _table(file, "JSON", "record", lambda: enumerate(document, start=1))


def _lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    return (
        (number, _parse(line.rstrip(), file, number)) for number, line in enumerate(file.lines(), 1) if line.strip()
    )


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        value = _DECODER.decode(text)
        too_deep = text.count("[") + text.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING
    except json.JSONDecodeError as error:
        raise InputError(f"{file.path}, line {line + error.lineno - 1}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise InputError(f"{file.path}, line {line}: a number has too many digits") from error
    except RecursionError:
        too_deep = True
    if too_deep:
        raise InputError(f"{file.path}, line {line}: the JSON is nested over the limit of {MAX_NESTING} levels")
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth


def _table(file: TextFile, kind: str, unit: str, records: Records) -> Table:
    """The columns are the keys of all the records."""
    keys: dict[str, Any] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise InputError(f'{file.path}, {unit} {number}: expected a JSON object, such as {{"text": "..."}}')
        keys.update(record)
        if len(keys) > MAX_COLUMNS:
            break  # Which the table refuses

    def read() -> Iterator[Row]:
        return ((number, [record.get(key) for key in keys]) for number, record in records() if record)

    return Table(path=file.path, format=kind, columns=list(keys), read=read, unit=unit)


def _with_spans(by_id: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """BERT-PT dropped SemEval's offsets. Its ids count a sentence's terms, and a few terms are part of a word."""
    seen: Counter[tuple[str, str]] = Counter()
    spans = {}
    for key in sorted(by_id, key=lambda key: (len(key), key)):
        text, term = by_id[key].get("sentence"), by_id[key].get("term")
        if isinstance(text, str) and isinstance(term, str):
            mentions = find_mentions(text, term) or find_mentions(text, term, whole_words=False)
            if mentions:
                spans[key] = dict(zip(("from", "to"), mentions[seen[text, term.lower()] % len(mentions)], strict=True))
                seen[text, term.lower()] += 1
    return [{"id": key, **spans.get(key, {}), **record} for key, record in by_id.items()]
