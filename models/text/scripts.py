"""Where words begin and end in scripts that spaces alone do not divide. Unicode's properties come from `regex`."""

import regex

# Chinese characters, kana, and Thai, Lao, Khmer and Myanmar, whose line breaks need a dictionary
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ーｰ]"
# What a writer may put in or leave out: Arabic and Hebrew vowel marks, the tatweel that stretches a word, soft hyphens,
# joiners, marks of direction, and the selectors of an emoji's style
OPTIONAL = regex.compile(
    r"[[\p{scx=Arabic}\p{Hebrew}]&&\p{Mn}]|[\u0640\u00ad\u200d\u2060\ufeff\p{Bidi_Control}\p{Variation_Selector}]",
    regex.V1,
)

_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}]"
# Korean is written right up against a number or a foreign word.
_OTHER_LETTER = rf"[{_SPACED_LETTER}--\p{{Hangul}}]"
_INSIDE_A_WORD = regex.compile(rf"(?<={_OTHER_LETTER}){_OTHER_LETTER}|(?<=\p{{Hangul}})\p{{Hangul}}", regex.V1)
_WORD_END = rf"(?!{_SPACED_LETTER})"

# Conjunctions, prepositions and the article, which are written as one word with their noun
_PREFIXES = regex.compile(
    rf"(?<=(?<!{_SPACED_LETTER})(?:[وف]?(?:[بكل]?(?:ال)?|لل)|ו?(?:כש|ש)?[בכלמ]?ה?))[\p{{Arabic}}\p{{Hebrew}}]{{3}}",
    regex.V1,
)
ARABIC_PRONOUNS = rf"(?:ه|ها|هما|هم|هن|ك|كما|كم|كن|ي|نا){_WORD_END}"
_ARABIC_SUFFIX = regex.compile(rf"(?<=\p{{Arabic}}{{3}})(?:{ARABIC_PRONOUNS}|ا{_WORD_END})", regex.V1)

_KOREAN_PARTICLES = (
    "이 가 은 는 을 를 의 에 에서 에게 에겐 에선 엔 께 께서 한테 로 으로 로서 "
    "으로서 로써 으로써 로는 론 으론 와 과 랑 이랑 하고 "
    "도 만 뿐 밖에 부터 까지 마다 조차 마저 보다 보단 처럼 같이 만큼 "
    "대로 나 이나 든 이든 든지 이든지 라도 이라도 야 이야 "
    "치고 치곤 커녕 서 다 요 고 며 지만 라 라서 라고 라는 라면 란 네요 죠 들 님 적 두"
)
# The copula takes any ending: 가격입니다, 배터리였어요
_KOREAN_COPULA = r"(?:입니|였|이었|이에|예요|에요|인데|인지|인가|이[다고라네죠지며니여어면란구])\p{Hangul}*|인|임|일"
_KOREAN_SUFFIX = regex.compile(
    rf"(?=\p{{Hangul}})(?:{'|'.join(_KOREAN_PARTICLES.split())}){{0,3}}(?:{_KOREAN_COPULA})?(?!\p{{Hangul}})", regex.V1
)
_AFTER_KOREAN_SENTENCE = regex.compile("(?<=니다|[어아해네세에예]요)")  # Reviews often run on without a space.
# After one syllable, many of those make another noun: 차 is tea, but 차이 a difference.
_KOREAN_AFTER_SYLLABLE = {
    True: regex.compile("이|은|을|과|으|입|인|[의에도만까부보처밖마조하들]"),  # It ends in a consonant.
    False: regex.compile("가|는|를|와|랑|로|나|입|였|예|인데|[의에도만까부보처밖마조하들]"),
}


def is_loosely_spaced(term: str) -> bool:
    """Whether it is Korean, whose writers drop spaces at will, and too long to lie inside many other words."""
    return len(regex.findall(r"(?=\p{Hangul})\X", term)) > 1


def starts_a_word(folded: str, position: int) -> bool:
    if not _INSIDE_A_WORD.match(folded, position):
        return True
    return bool(_PREFIXES.match(folded, position) or _AFTER_KOREAN_SENTENCE.match(folded, position))


def ends_a_word(folded: str, start: int, end: int) -> bool:
    """Whether all that follows `folded[start:end]` in its word is a particle or a pronoun."""
    if not _INSIDE_A_WORD.match(folded, end) or _ARABIC_SUFFIX.match(folded, end):
        return True
    if end - start == 1 and "가" <= folded[start] <= "힣":
        closed = (ord(folded[start]) - ord("가")) % 28 != 0  # Unicode orders each syllable's 28 endings, none first.
        if not _KOREAN_AFTER_SYLLABLE[closed].match(folded, end):
            return False
    return bool(_KOREAN_SUFFIX.match(folded, end))
