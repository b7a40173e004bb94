"""The ways in which the field and its tools write annotations down."""

import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from absacap_models import InputError, read_examples
from absacap_models.cli import main
from absacap_models.data.formats import open_source
from absacap_models.data.table import Reading

from .support import FILES, delimited, public_data, read_labelled

TEXT = "The noodles were lovely but the tea was cold ."
WANT = [("noodles", 4, "positive"), ("tea", 32, "negative")]
TERRACE = [*WANT, ("terrace", 14, "neutral")]


def found(path, task="atsa", **options):
    examples = read_examples(path, task, **options)
    return [(e.aspect if e.start is None else e.text[e.start : e.end], e.start, e.label) for e in examples]


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("ordinal.csv", [("soup", 40, "positive"), ("soup", 10, "negative"), ("tea", 25, "negative")]),
        ("utf16-offsets.csv", [("bread", 4, "negative"), ("curry", 7, "positive"), ("music", 39, "negative")]),
        ("triplets.txt", [*WANT, ("lunch menu", 4, "neutral")]),
        ("quads.tsv", [("noodles", 4, "positive"), ("waiters", 5, "negative"), ("prices", 20, "neutral")]),
        ("nested-aspects.jsonl", TERRACE),
        ("list-in-a-cell.csv", TERRACE),
        (
            "three-line-missing-mark.txt",
            [("bread", 4, "positive"), ("Service", 0, "negative"), ("soup", 15, "neutral")],
        ),
    ],
)
def test_each_reported_file_gives_its_terms(name, want):
    assert (found(FILES / name), read_examples(FILES / name).skipped) == (want, {})


NESTED = {
    "bare": [{"term": "noodles", "polarity": "positive"}, {"term": "tea", "polarity": "negative"}],
    "location": [{"text": t, "location": {"begin": s, "end": s + len(t)}, "sentiment": p} for t, s, p in WANT],
    "label-studio": [{"start": s, "end": s + len(t), "text": t, "labels": [p]} for t, s, p in WANT],
    "offsets-alone": [{"start_offset": s, "end_offset": s + len(t), "label": p} for t, s, p in WANT],
    "doccano": [[s, s + len(t), p] for t, s, p in WANT],
    "pairs": [[t, p] for t, _, p in WANT],
    "by-term": {t: p for t, _, p in WANT},
    "a-list-per-key": {
        "term": ["noodles", "tea"],
        "polarity": ["positive", "negative"],
        "from": [4, 32],
        "to": [11, 35],
    },
    "triplets": [[[1], [3], "POS"], [[1], [2], "POS"], [[6], [8], "NEG"]],
    "opinions": [{"aspect": t, "opinion": opinion, "polarity": p} for t, _, p in WANT for opinion in ("so", "very")],
    "quads": [["noodles", "food", "positive", "lovely"], ["tea", "drinks", "negative", "cold"]],
}


@pytest.mark.parametrize("form", NESTED)
@pytest.mark.parametrize("holder", ["jsonl", "json-cell", "python-cell"])
def test_a_list_of_annotations_in_each_form(saved, form, holder):
    rows = [{"text": "Nothing here", "category": "lunch", "aspects": []}]
    rows.append({"text": TEXT, "category": "lunch", "aspects": NESTED[form]})
    if holder == "jsonl":
        path = saved("\n".join(map(json.dumps, rows)))
    else:
        write = json.dumps if holder == "json-cell" else repr
        path = saved(delimited([list(rows[0]), *([row["text"], "lunch", write(row["aspects"])] for row in rows)]))
    assert (found(path), read_examples(path).skipped) == (WANT, {})
    assert [(one.text, len(one.annotations)) for one in open_source(path, Reading())] == [
        ("Nothing here", 0),
        (TEXT, 2),
    ]


def test_lists_in_parquet_in_parallel_columns_and_by_task(saved, tmp_path):
    row = {
        "text": TEXT,
        "aspectTerms": NESTED["bare"],
        "aspectCategories": [{"category": "food", "polarity": "neutral"}],
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path := tmp_path / "data.parquet")
    assert (found(path), found(path, "acsa")) == (WANT, [("food", None, "neutral")])
    assert found(saved(json.dumps({"text": TEXT, "aspects": ["noodles", "tea"], "labels": ["pos", "neg"]}))) == WANT


def test_other_lists_are_not_annotations(saved):
    row = {"text": TEXT, "replies": [{"text": "tea"}], "tags": ["tea"], "user": {"name": "Ann"}}
    assert not open_source(saved(json.dumps(row)), Reading()).has_aspects


def test_an_aspect_counts_once_however_many_opinions_it_has(saved):
    triplets = [([1], [3], "POS"), ([1], [2], "POS"), ([6], [8], "NEG"), ([6], [3], "POS"), ([-1], [8], "NEG")]
    path = saved(
        f"{TEXT}####{triplets}####Food\nNo opinion .####[]\n{TEXT}####[([0, 2], [3], 'NEU'), ([99], [3], 'NEU')]"
    )
    assert found(path) == [WANT[0], ("The noodles were", 0, "neutral")]
    assert read_examples(path).skipped == {"conflict": 1, "no target": 1, "malformed": 1}
    path = saved(f"{TEXT}\t1,2 FOOD#A 2 3,4\t-1,-1 FOOD#A 2 -1,-1\t6,7 DRINKS#B 0 8,9\t6,7 DRINKS#C 0 8,9")
    assert (found(path), read_examples(path).skipped) == (WANT, {"no target": 1})
    assert [aspect for aspect, *_ in found(path, "acsa")] == ["FOOD#A", "DRINKS#B", "DRINKS#C"]


TAGS = "The=O noodles=T-POS were=O lovely=O but=O the=O tea=TT-NEG was=O cold=O .=O"
TRIPLETS = "[([1], [3], 'POS'), ([6], [8], 'NEG')]"


@pytest.mark.parametrize(
    "opinions",
    [
        f"#### #### ####{TRIPLETS}",  # Span-ASTE
        f"####{TAGS}####{TAGS}####{TRIPLETS}",
        "####" + TRIPLETS.replace(" ", "\xa0"),
        f"####{TAGS}",
        "####1,2 FOOD#A 2 3,4####6,7 DRINKS#B 0 8,9",  # PyABSA's form of ACOS
    ],
)
def test_each_form_of_a_line_with_its_opinions(saved, opinions):
    path = saved(TEXT + opinions, "train.txt")
    assert (found(path), {one.text for one in read_examples(path)}) == (WANT, {TEXT})


@pytest.mark.parametrize("opinions", [TRIPLETS, TAGS, "[([1], [3], 'POS'), 5, {}]"])
def test_a_file_of_terms_has_no_categories(saved, opinions):
    with pytest.raises(InputError, match="use --task atsa"):
        read_examples(saved(f"{TEXT}####{opinions}"), "acsa")


def test_a_placeholder_for_no_aspect_is_no_target(saved):
    rows = [[TEXT, NESTED["bare"]], *[["Hello", [{"term": "noaspectterm", "polarity": "none"}]]] * 3]
    path = saved(delimited([["raw_text", "aspectTerms"], *rows]))
    assert (found(path), read_examples(path).skipped) == (WANT, {"no target": 3})


@pytest.mark.parametrize("none", ["-100", "-999"])
def test_atepcs_copies_of_a_sentence_are_one_record(saved, none):
    copy = "Good O _\nfish B-ASP {0}\nsoup I-ASP {0}\ntea B-ASP {1}\n\n"
    content = (
        copy.format("Positive", "_")
        + copy.format("_", "Neutral")
        + "面 B-ASP Negative\n条 I-ASP Negative\n咸 O _\n\nNo O _"
    )
    path = saved(content.replace("_", none), "train.txt.atepc")
    assert found(path) == [("fish soup", 5, "positive"), ("tea", 15, "neutral"), ("面条", 0, "negative")]
    assert [record.text for record in open_source(path, Reading())] == ["Good fish soup tea", "面条咸", "No"]


@pytest.mark.parametrize(
    ("rows", "starts"),
    [
        ([["steak and tea, then tea", 1]], [10]),  # SetFit counts the tea in steak.
        ([["steak and tea, then tea", 0], ["steak and tea, then tea", 1]], [10, 20]),
        ([["Tea, then tea", 0], ["Tea, then tea", 1]], [0, 10]),
        ([["tea", 0], ["tea", 5], ["tea", -1]], [0]),
    ],
)
def test_an_ordinal_is_counted_as_the_file_counts_it(saved, rows, starts):
    path = saved(delimited([["text", "ordinal", "span", "label"], *([*row, "tea", "neutral"] for row in rows)]))
    assert [start for _, start, _ in found(path)] == starts


@pytest.mark.parametrize(("other", "start"), [(["🙂 tea", 3, 6], 4), (["🙂 tea", 2, 5], 8)])
def test_offsets_that_fit_both_ways_follow_the_rest_of_the_file(saved, other, start):
    rows = [["text", "start", "end", "aspect"], ["🙂🙂🙂🙂tea tea", 8, 11, "tea"], [*other, "tea"]]
    assert [one.start for one in read_examples(saved(delimited(rows)))] == [start, 2]


def test_a_column_for_each_category(saved):
    want = [
        ("food", "positive"),
        ("service", "negative"),
        ("price", "neutral"),
        ("food", "negative"),
        ("price", "negative"),
    ]
    assert [(name, label) for name, _, label in found(FILES / "wide-categories.csv", "acsa")] == want
    with pytest.raises(InputError, match="use --task acsa"):
        read_labelled(FILES / "wide-categories.csv")
    rows = [
        ["id", "review", "star", "food", "staff", "city"],
        *([n, "Fine", 1, "Positive", "", "Rome"] for n in range(20)),
    ]
    assert found(saved(delimited(rows)), "acsa") == [("food", None, "positive")] * 20
    path = saved(delimited([[*rows[0], "verified"], *([*row, 1] for row in rows[1:])]))
    with pytest.raises(InputError, match=r"'verified' holds only 0 and 1.*--category-columns"):
        read_examples(path, "acsa")
    assert len(read_examples(path, "acsa", category_columns=["Food", "staff"])) == 20


def test_no_category_is_dropped_in_silence(saved):
    rows = [["review", "food", "wifi", "votes"], *(["Fine", "neut", "", n % 5] for n in range(1100))]
    path = saved(delimited([*rows, ["Slow", "", "neg", 0]]))
    assert found(path, "acsa")[-2:] == [("food", None, "neutral"), ("wifi", None, "negative")]
    assert "left out 'votes'" in open_source(path, Reading(task="acsa")).notes[0]
    with pytest.raises(InputError, match="unknown label 'both'"):
        read_examples(saved(delimited([*rows[:9], *[["Hm", "both", "pos", 9]] * 3])), "acsa")


@pytest.mark.parametrize("number", ["5", " 5.0", "5,00", "５", "5E+00", "+5"])
def test_an_offset_in_any_format_of_numbers(saved, number):
    assert found(saved(delimited([["text", "aspect", "from", "to"], ["tea, tea", "tea", number, 8]]))) == [
        ("tea", 5, None)
    ]


def test_categories_given_as_terms_get_a_hint(capsys):
    assert main(["inspect", str(FILES / "categories-as-terms.csv")]) == 0
    assert "--task acsa" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"3 term not in text.*--task acsa"):
        read_labelled(FILES / "categories-as-terms.csv")


@pytest.mark.parametrize(
    ("bad", "reason", "cause"),
    [
        ("a,a,postive,,", "unknown label", "unknown label 'postive'"),
        ("a,a,neutral,0,9", "span outside text", "the span 0 to 9"),
        ("a,a,neutral,0,x", "malformed", "two whole numbers"),
        ("a, b,a,neutral,0,1", "malformed", "6 cells"),
        ('"a "b", c",a,neutral,0,1', "malformed", "not valid CSV"),
    ],
)
def test_one_bad_row_is_skipped_and_a_file_of_them_is_refused(saved, capsys, bad, reason, cause):
    header, good = "text,aspect,label,from,to\n", "a,a,neutral,0,1\n"
    path = saved(f"{header}{good}{bad}\n{good}")
    assert (len(read_examples(path)), read_examples(path).skipped) == (2, {reason: 1})
    assert main(["inspect", str(path)]) == 0
    assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_examples(saved(f"{header}{good}{bad}\n{bad}\n"))


@pytest.mark.parametrize("at", [0, 1, 2])
@pytest.mark.parametrize("bad", ['{"text": "cut', "[1]", '{"text": ["a"]}'])
def test_one_bad_line_of_json_is_skipped(saved, bad, at):
    lines = ['{"text": "a", "aspect": "a"}'] * 2
    examples = read_examples(saved("\n".join([*lines[:at], bad, *lines[at:]]), "data.jsonl"))
    assert (len(examples), examples.skipped) == (2, {"malformed": 1})


@pytest.mark.parametrize(
    ("pattern", "records", "counts"),
    [
        ("dmaste/*/train.txt", 3831, (5867, 225, 1188, 126)),
        ("tsa-md/*.train.json", None, (873, 0, 339, 0)),
        ("tsa-md/*.dev.json", None, (241, 0, 70, 0)),
    ],
)
def test_public_data_gives_its_published_counts(pattern, records, counts):
    folder, _, pattern = pattern.partition("/")
    paths, total = list(public_data(folder).glob(pattern)), Counter()
    for examples in map(read_examples, paths):
        total += Counter(example.label for example in examples) + examples.skipped
    assert tuple(total[name] for name in ("positive", "neutral", "negative", "conflict")) == counts
    assert records in (None, sum(1 for path in paths for _ in open_source(path, Reading())))
