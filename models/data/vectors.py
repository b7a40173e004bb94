"""Word vectors in GloVe's text format: on each line a word, then its numbers."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from ..errors import InputError, as_input_error
from ..text.word_tokenizer import Vocabulary

_GZIP_MAGIC, _ZIP_MAGIC = b"\x1f\x8b", b"PK\x03\x04"
_COUNTS_HEADER = re.compile(r"\d+ +\d+")  # word2vec's and fastText's first line
_NUMBER = re.compile(r"[-+]?\.?\d[\d.eE+-]*")


def read_vectors(path: Path, max_words: int, wanted: Container[str]) -> tuple[Vocabulary, np.ndarray]:
    """Keeps the file's first `max_words` words and any later ones in `wanted`.

    Returns them, and their float32 matrix [words + 1, d], whose first row is the unknown word's zeros.
    """
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in _lines(path):
        if not vectors and _COUNTS_HEADER.fullmatch(line):
            continue
        word, _, numbers = line.partition(" ")
        if word in vectors or (len(vectors) >= max_words and word not in wanted):
            continue
        fields = numbers.split()
        width = width or len(fields)
        if len(fields) > width and not _NUMBER.fullmatch(fields[0]):
            continue  # GloVe 840B has entries with spaces, such as ". . .", which no single word can match.
        vectors[word] = _parse_vector(fields, width, f"{path}, line {number}")
    if not vectors:
        raise InputError(f"{path}: the file holds no word vectors")
    return Vocabulary(vectors), np.stack([np.zeros(width, np.float32), *vectors.values()])


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with as_input_error(path), path.open("rb") as file:
        start = file.peek()
        try:
            stream: Any = file
            if start.startswith(_ZIP_MAGIC):
                stream = _only_member(path, zipfile.ZipFile(file))
            elif start.startswith(_GZIP_MAGIC):
                stream = gzip.GzipFile(fileobj=file)
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                progress = tqdm(text, desc="Reading vectors", unit=" words", leave=False, disable=None)
                for number, line in enumerate(progress, start=1):
                    if line := line.replace("\t", " ").strip(" \n"):
                        yield number, line
        except (EOFError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:  # The last: a password, or Deflate64
            raise InputError(f"{path}: the archive is cut short, damaged or of an unusual kind; unpack it") from error


def _only_member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    names = archive.namelist()
    if len(names) != 1:
        raise InputError(f"{path}: the zip archive holds {len(names)} files; unpack it, and give one of them")
    return archive.open(names[0])


def _parse_vector(fields: list[str], width: int, where: str) -> np.ndarray:
    if not fields or len(fields) != width:
        raise InputError(f"{where}: expected a word and {width or 'its'} numbers, but {len(fields)} follow the word")
    try:
        with np.errstate(over="ignore"):
            vector = np.array(fields, dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{where}: expected a word and its numbers, in UTF-8: {error!s:.80}") from error
    if not np.isfinite(vector).all():
        raise InputError(f"{where}: the vector holds NaN, infinity or a number too large for float32")
    return vector
