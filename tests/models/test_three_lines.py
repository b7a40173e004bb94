import pytest
from absacap_models import InputError, read_examples

from .support import term

CLEAN = "<3 the crème , <3 the $T$ -LRB- warm -RRB-\ncrème\n1\n$T$ is $T$ .\ntea time\n-1\n"


def read(tmp_path, content, task="atsa"):
    path = tmp_path / "tweets.xml"  # The suffix plays no part.
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_examples(path, task)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \r\n"),
        CLEAN.strip(),
        "\n" + CLEAN.replace("1\n", "1\n\n"),
        CLEAN.replace("-1", "Negative").replace("1", "POSITIVE"),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "no-last-newline", "blank-lines", "words"],
)
def test_every_way_of_saving_reads_alike(tmp_path, content):
    want = [term("<3 the crème , <3 the [crème] ( warm )", "positive"), term("[tea time] is tea time .", "negative")]
    assert read(tmp_path, content) == want


def test_every_record_is_used_or_counted(tmp_path):
    examples = read(tmp_path, CLEAN + "the $T$\ntea\nconflict\nthe $T$\n\n0\n")
    assert (len(examples), examples.skipped) == (2, {"conflict": 1, "no target": 1})


@pytest.mark.parametrize(
    ("record", "reason", "message"),
    [
        ("no mark\ntea\n0\n", "term not in text", None),
        ("$T$\ntea\n2\n", "unknown label", "line 3: unknown label '2'"),
        ("$T$\ntea\n", "malformed", "line 1: the label is missing"),
        ("the $T$ alone\n", "malformed", "line 1: the label is missing"),
    ],
)
def test_one_bad_record_is_skipped_and_a_file_of_them_is_refused(tmp_path, record, reason, message):
    for content in (CLEAN + record, CLEAN + record + CLEAN, record + CLEAN):
        examples = read(tmp_path, content)
        assert (examples[:2], examples.skipped) == (read(tmp_path, CLEAN), {reason: 1})
    if message:
        with pytest.raises(InputError, match=f"tweets.xml.*{message}"):
            read(tmp_path, record * 2 + CLEAN)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match=r"tweets.xml.*save it as UTF-8"):
        read(tmp_path, CLEAN.encode("cp1252"))


def test_it_has_no_categories(tmp_path):
    with pytest.raises(InputError, match="use --task atsa"):
        read(tmp_path, CLEAN, "acsa")
