"""Which terms count as one topic: a noun and its plural, and the synonyms that the user groups."""

import copy
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from ..errors import InputError
from .mentions import find_mentions, fold
from .tokenizer import Span

_LONGEST = 80  # characters of a topic's name

# English only. The first rule that fits the last word applies.
_SINGULAR = [
    (re.compile(pattern), ending)
    for pattern, ending in (
        (r"\b(lens|news|series|gas|canvas|ios|fries|jeans|pants|shorts|clothes|\w*glasses|christmas|\w\w?)$", r"\1"),
        (r"\b(lens|gas|bus|bonus|virus|status|canvas)es$", r"\1"),
        (r"\b(menu|cpu|gpu|tv|pc|ad|taxi|ski|bikini|martini|panini)s$", r"\1"),
        (r"\b([ptl]|cook|mov|brown|smooth|hood|vegg|calor|self|good|freeb|boot|bean|ones)ies$", r"\1ie"),
        (r"(quiche|brioche|\bache|headache|\bcache|niche|mousse|shoe|\btoe|canoe|\baxe)s$", r"\1"),
        (r"(kni|\bli|\bwi)ves$", r"\1fe"),
        (r"(shel|\blea|\bhal|scar|\bloa|\bcal)ves$", r"\1f"),
        (r"\b(wo|sales|delivery|door|repair|bar)?men$", r"\1man"),
        (r"\bchildren$", "child"),
        (r"\b(f|t)ee(t|th)$", r"\1oo\2"),
        (r"\bmice$", "mouse"),
        (r"([a-z])ies$", r"\1y"),
        (r"(ch|sh|x|ss|zz|o)es$", r"\1"),
        (r"([a-z])(?<![sui])s$", r"\1"),
    )
]


def singular(term: str) -> str:
    """In lower case."""
    folded = fold(term[:_LONGEST])
    for pattern, ending in _SINGULAR:
        if pattern.search(folded):
            return pattern.sub(ending, folded, count=1)
    return folded


class Topics:
    """`groups` gives each topic's other words, such as {"price": ["cost", "expensive"]}."""

    def __init__(self, groups: Mapping[str, Iterable[str]] | None = None) -> None:
        self._names: dict[str, str] = {}  # By each word's singular
        self.words: dict[str, str] = {}  # As typed, each with its topic
        if not isinstance(groups or {}, Mapping):
            raise InputError(f"topics must be such as {{'price': ['cost', 'expensive']}}, not {groups!r:.60}")
        for name, others in (groups or {}).items():
            for word in (name, *(others if isinstance(others, Iterable) and not isinstance(others, str) else [others])):
                if not isinstance(word, str) or not word.strip():
                    raise InputError(f"the topic {name!r:.40} needs words, not {word!r:.40}")
                if (topic := self._names.setdefault(singular(word), name.strip())) != name.strip():
                    raise InputError(f"{word!r:.40} is in two topics, {topic!r:.40} and {name!r:.40}; keep it in one")
                self.words[word.strip()] = topic

    def of(self, term: str) -> str:
        return self._names.get(key := singular(term), key)

    def name(self, term: str) -> str:
        """Its topic's, in the term's own capitals where those are all that differs, as in "USB"."""
        key, typed = singular(term), term.strip()
        return self._names.get(key, typed if typed.lower() == key and not typed[1:].islower() else key)

    def spelled_as(self, aspects: Iterable[str]) -> "Topics":
        """Aspects that the user or a model has named, such as "DRINKS", name their own topics."""
        other = copy.copy(self)
        other._names = {singular(name): name.strip()[:_LONGEST] for name in reversed([*aspects])} | self._names
        return other

    def with_synonyms(self, aspects: Iterable[str]) -> list[str]:
        """Those aspects, and the other words of their topics."""
        asked = {fold(aspect): aspect for aspect in aspects}
        topics = set(map(self.of, asked))
        others = {fold(word): word for word, topic in self.words.items() if topic in topics}
        return [*asked.values(), *(word for key, word in others.items() if key not in asked)]

    def mentions(self, text: str) -> list[Span]:
        """Of the user's words. A tagger passes over some, such as "expensive"."""
        return sorted({span for word in self._spellings for span in find_mentions(text, word)})

    @cached_property
    def _spellings(self) -> set[str]:
        """Each word, its singular, and whichever endings fold back to that."""
        stems = {*map(singular, self.words)}
        plurals = (one for stem in stems for one in (f"{stem}s", f"{stem}es", f"{stem[:-1]}ies"))
        return {*self.words, *stems, *(one for one in plurals if singular(one) in stems)}
