from collections import Counter

import pytest
from absacap_models import Example, InputError, read_examples
from absacap_models.data.demo_reviews import compose_reviews
from absacap_models.examples import split_by_sentence

from .support import public_data, read_labelled

TEXT = " Tea &amp; crème: good tea."


def document(*terms):
    tags = "".join(f"<aspectTerm {term}/>\n" for term in terms)
    return f"<sentences>\n<sentence><text>{TEXT}</text><aspectTerms>\n{tags}</aspectTerms></sentence></sentences>"


CREME = document('term="crème" polarity="Positive" from="7" to="12"')


def saved(tmp_path, content):
    path = tmp_path / "reviews.xml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CREME.encode(),
        CREME.encode("utf-8-sig"),
        CREME.encode("utf-16"),
        CREME.replace("\n", "\r\n").encode(),
        ('<?xml version="1.0" encoding="windows-1252"?>' + CREME).encode("cp1252"),
    ],
    ids=["utf-8", "bom", "utf-16", "crlf", "declared-cp1252"],
)
def test_every_way_of_saving_reads_alike(tmp_path, content):
    want = Example(text=" Tea & crème: good tea.", aspect="crème", start=7, end=12, label="positive")
    assert read_examples(saved(tmp_path, content)) == [want]


def test_every_annotation_is_used_or_counted(tmp_path):
    content = document(
        'term="tea" polarity="neutral" from="1" to="4"',
        'term="tea" from="19" to="22"',
        'term="tea" polarity="conflict" from="19" to="22"',
        'term="NULL" polarity="positive" from="0" to="0"',
        'term="" polarity="positive" from="0" to="0"',
        'term="cake" polarity="positive" from="1" to="5"',
        'term="tea" polarity="positive" from="2" to="5"',
    )
    skipped = {"conflict": 1, "no target": 2, "term not in text": 1, "term not at its span": 1}
    examples = read_examples(saved(tmp_path, content))
    assert [(e.start, e.label) for e in examples] == [(1, "neutral"), (19, None)]
    assert examples.skipped == skipped
    labelled = read_labelled(saved(tmp_path, content))
    assert (labelled, labelled.skipped) == (examples[:1], skipped | {"no label": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (CREME[:-5], "line 4: not valid XML"),
        (CREME.encode("cp1252"), "line 2: .*encoding"),
        ('<?xml version="1.0" encoding="nonsense"?>' + CREME, "declared encoding"),
        ('<?xml version="1.0" encoding="shift_jis"?>' + CREME, "declared encoding"),
        ("<html/>", "expected SemEval"),
        (CREME.replace("text>", "txt>"), "line 2: <sentence> has no <text>"),
        (CREME.replace("Positive", "great"), "line 3: unknown label 'great'"),
        (CREME.replace('"12"', '"99"'), "line 3: the span 7 to 99 of 'crème' is outside"),
        (CREME.replace('"12"', '"twelve"'), "line 3: .*whole numbers"),
        (CREME.replace("Positive", "conflict"), "nothing to use.*1 conflict"),
        ('<!DOCTYPE sentences [<!ENTITY tea "Tea">]>' + CREME.replace("Tea", "&tea;"), "entities such as 'tea'"),
        ('<!DOCTYPE sentences SYSTEM "local.dtd">' + CREME.replace("Tea", "&tea;"), "entities such as 'tea'"),
    ],
)
def test_a_malformed_file_is_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"reviews.xml.*{message}"):
        read_labelled(saved(tmp_path, content))


def test_categories_are_used_or_counted(tmp_path):
    labels = ("Negative", "conflict")
    tags = "".join(f'<aspectCategory category="price" polarity="{label}"/>' for label in labels)
    sentence = f"<sentence><text>Ten pounds!</text><aspectCategories>{tags}</aspectCategories></sentence>"
    content = f"<sentences>{sentence}</sentences>"
    examples = read_examples(saved(tmp_path, content), "acsa")
    assert examples == [Example(text="Ten pounds!", aspect="price", label="negative")]
    assert examples.skipped == {"conflict": 1}
    with pytest.raises(InputError, match="for --task acsa"):
        read_examples(saved(tmp_path, content))
    with pytest.raises(InputError, match="line 1: unknown label 'dear'"):
        read_examples(saved(tmp_path, content.replace("Negative", "dear")), "acsa")


def test_the_development_split_shares_no_sentence():
    examples = compose_reviews(100, seed=0)
    train, dev = split_by_sentence(examples, 0.2, seed=3)
    assert Counter(train + dev) == Counter(examples)
    assert len({e.text for e in dev}) == 20
    assert not {e.text for e in train} & {e.text for e in dev}
    with pytest.raises(InputError, match="--dev"):
        split_by_sentence(examples[:2], 0.2, seed=3)


@pytest.mark.parametrize(
    ("name", "task", "counts"),
    [
        ("semeval14/Restaurants_Train_v2.xml", "atsa", (2164, 633, 805, 91)),
        ("semeval14/Restaurants_Train_v2.xml", "acsa", (2179, 500, 839, 195)),
        ("semeval14/Restaurants_Test_Gold.xml", "atsa", (728, 196, 196, 14)),
        ("semeval14/Restaurants_Test_Gold.xml", "acsa", (657, 94, 222, 52)),
        ("semeval14/Restaurants_Test_Gold.xml.seg", "atsa", (728, 196, 196, 0)),
        ("semeval14/Laptop_Train_v2.xml", "atsa", (987, 460, 866, 45)),
        ("semeval14/Laptops_Test_Gold.xml", "atsa", (341, 169, 128, 16)),
        ("mams/atsa/test.xml", "atsa", (400, 607, 329, 0)),
        ("formats/mams_test.xml.dat", "atsa", (400, 607, 329, 0)),
        ("twitter/train.raw", "atsa", (1561, 3127, 1560, 0)),
        ("twitter/test.raw", "atsa", (173, 346, 173, 0)),
    ],
)
def test_public_data_gives_its_published_counts(name, task, counts):
    examples = read_examples(public_data(name), task)
    found = Counter(example.label for example in examples) + examples.skipped
    assert found == Counter(dict(zip(("positive", "neutral", "negative", "conflict"), counts, strict=True)))
