"""A pickle names each class by its module. These are the names that version 0.1 wrote for classes that have moved."""

import sys
from types import ModuleType

from ..tasks.categories import Categories
from ..text.subword_tokenizer import SubwordTokenizer
from ..text.vocabulary import Vocabulary
from ..text.word_tokenizer import Format1WordTokenizer

_MOVED: dict[str, dict[str, type]] = {
    "absacap_models.pieces": {"PieceTokenizer": SubwordTokenizer},
    "absacap_models.tokens": {"Categories": Categories},
    "absacap_models.words": {"Vocabulary": Vocabulary, "WordTokenizer": Format1WordTokenizer},
}


def register_old_names() -> None:
    for name, classes in _MOVED.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(classes)
