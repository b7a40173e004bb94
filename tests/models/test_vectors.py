import gzip
import io
import re
import zipfile

import pytest
from absacap_models import InputError
from absacap_models.data.vectors import read_vectors

from .support import FILES

CLEAN = "the 1 2\ncrème -0.5 1e-1\n7 3 4\n"


def zipped(*contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(zipfile.ZipInfo(f"{number}.txt"), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def read(tmp_path, content, max_words=10, wanted=()):
    path = tmp_path / "vectors.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_vectors(path, max_words, wanted)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        gzip.compress(CLEAN.encode(), mtime=0),
        zipped(CLEAN),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t"),
        "3 2\n" + CLEAN,
        CLEAN + ". . . 5 6\nthe 9 9",
    ],
    ids=["clean", "bom", "gzip", "zip", "crlf-and-blanks", "tabs", "word2vec-header", "phrase-and-repeat"],
)
def test_every_way_of_saving_reads_alike(tmp_path, content):
    vocabulary, matrix, _ = read(tmp_path, content)
    assert vocabulary.words == ["the", "crème", "7"]
    assert matrix.ravel().tolist() == pytest.approx([0, 0, 1, 2, -0.5, 0.1, 3, 4])


def test_wanted_words_are_kept_past_the_limit(tmp_path):
    vocabulary, matrix, _ = read(tmp_path, CLEAN, max_words=1, wanted={"7"})
    assert vocabulary.words == ["the", "7"]
    assert matrix[vocabulary.row("7")].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "no word vectors"),
        ("word\n", "line 1: expected a word and its numbers"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("crème 1 2\ncafé 3 4\nthe 5 6".encode("cp1252"), "line 1: .*save it as UTF-8"),
        (CLEAN + "a 1,5 2\nb 1,5 2\nc 1,5 2", "line 4: .*'1,5'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-10], "cut short"),
        (zipped(CLEAN)[:-30], "cut short"),
        (zipped(CLEAN, CLEAN), "holds 2 files"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"vectors.txt.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (b"short 1", "expected a word and 2 numbers, but 1"),
        (b"long 1 2 3", "expected a word and 2 numbers, but 3"),
        (b"comma 1,5 2", ".*'1,5'"),
        (b"huge 1e99 2", ".*too large"),
        (b"bad nan 2", ".*NaN"),
        (b"caf\xc3 1 2", ".*not UTF-8"),
    ],
)
def test_one_bad_entry_is_skipped_and_counted(tmp_path, entry, message):
    for line, content in ((4, CLEAN.encode() + entry), (1, entry + b"\n" + CLEAN.encode())):
        vocabulary, _, note = read(tmp_path, content)
        assert vocabulary.words == ["the", "crème", "7"]
        assert re.search(f"vectors.txt.*skipped 1 bad entry, the first at line {line}: {message}", note)


@pytest.mark.parametrize(
    ("name", "words", "skipped"),
    [("spaced-number-word.vec", "the soup US$\xa05 was", 1), ("truncated-word.vec", "the soup was cold good", 1)],
)
def test_bad_entries_of_the_kinds_that_published_files_have(name, words, skipped):
    vocabulary, table, note = read_vectors(FILES / name, 100, ())
    assert (vocabulary.words, table.shape[1]) == (words.split(" "), 8)
    assert f"skipped {skipped} bad" in note
