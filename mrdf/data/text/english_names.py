"""Finding people's names in English text."""

import re
from collections.abc import Container
from itertools import dropwhile

from mrdf.data.text.chinese_names import FIELD
from mrdf.data.text.gaps import DEGREE, GAP
from mrdf.data.text.lexicon import GRAMMAR_WORDS, is_clinical, is_eponym, is_ordinary

# A word before a colon starts the next field.
_WORD = r"(?:[A-Z]\.|(?:[a-z]{1,2}['’-])?[A-ZÀ-Þ][A-Za-zÀ-ž'’-]*(?![A-Za-zÀ-ž\d'’-]| ?[:：#]))"
_PARTICLES = r"(?:(?:van|von|der|den|de|del|la|le|da|di|dos|bin|binti|al|el) )*"
_TITLE = r"(?:(?:Drs?|Mrs?|Ms|Mx|Prof|MRS|PROF)\b\.?|(?:Miss|Doctor|Professor|Nurse|Sister|Dear)\b|(?<=BY )DR\b\.?)"
_SIGN_OFF = r"(?:[Rr]egards|[Ss]incerely|faithfully|(?<=/)s/),?\s*"
_LABELLED = re.compile(
    rf"(?:\b(?P<title>(?:{_TITLE} *|{_SIGN_OFF})+)"
    r"|(?:(?i:\b(?:signed|reported|reviewed|read|graded|dictated|verified|approved|seen"
    r"|authori[sz]ed|checked|examined|prepared|typed|interpreted|performed|referred|requested) by\b ?:?"
    r"|\b(?:(?:sur|fore)?name|patient|pt|signed|signature|physician|doctor|surgeon|ophthalmologist|optometrist|consultant"
    r"|author|reviewer|attending|grader|reader|photographer|technician|operator|cc) ?:)"
    rf"|(?:{FIELD}|患者)[:：】]) *(?!{_TITLE}))"
    rf"(?P<run>{_PARTICLES}{_WORD}(?:(?:, ?| and | & |[ /^]|(?<=\.)){_PARTICLES}{_WORD}){{0,7}}"
    r"|(?:(?<=: )|(?<=[gG]raded by )|(?<=[sS]igned by )|(?<=Dr )|(?<=Dr\. ))"
    r"(?:dr\.? )?[a-z][a-z._]*[a-z]\d*(?: [a-z]+)?(?=[.,;\n]| on\b| ?\x00|$))"
)
_LABEL_HINT = re.compile(r"[bB][yY]\b|[:：】/]|[DMPNS](?:r|s|x|RS|ROF|iss|octor|urse|ister|ear)|egards|rely|fully")
_DESCRIPTION = re.compile(
    rf",? {DEGREE}|(?:,| is| was| \()(?: ?an?)? ?\d{{1,3}}[- ]?(?:years?[- ]old|y/?o\b|[MF]\b)", re.ASCII
)
_CAPITALISED = re.compile(rf"(?<![A-Za-z\d'’-]){_WORD}(?: {_PARTICLES}{_WORD}){{0,7}}")
_SURNAME_FIRST = re.compile(r"\A([A-Z]+), [A-Z]{2,}(?: [A-Z])?\b")
_NEXT_WORD = re.compile(r"[ -](\w[\w-]*)")
_PERSON_VERB = re.compile(
    r" (?:(?:recommend|advis|agree?|attend|present|complain|report|review|examin|grad|sign|return|request)(?:e?s|ed)"
    r"(?! (?:by|as|in|for|to|\d))|read|wrote|thinks|feels|saw|came|will|to see|to review)\b(?![.,;])"
)
_BEFORE_TERM = re.compile(
    r"(?i)(?:switch|treat|inject|start|given|dose|taking|drops|imaged|scan|consistent|suggest|suspect|possibl|probabl"
    r"|likely|typical|diagnos|differential|impression|history of|rule out|due to|secondary to"
    r"|positive|negative|\b(?:after|post|no|on|in)\b|(?:ular|[nre]al|[ct]ic|ous)$)(?!.*\b(?:by|per|discussed)\b)"
)
_INSTITUTIONS = {"Hospital", "Clinic", "Centre", "Center", "Infirmary", "Institute", "Service", "Associates"}
_ALONE = re.compile(r" *(?:[.,;/()\n]|$)")


def _describes_next_word(text: str, end: int) -> bool:
    """As in "Weiss ring" and "White dots"."""
    following = _NEXT_WORD.match(text, end)
    return bool(following and is_clinical(following[1]))


def _starts_findings(word: re.Match[str], text: str) -> bool:
    if len(word[0]) == 1:
        return word[0] in "AI" and bool(re.match(" [a-z]", text[word.end() :]))
    if is_clinical(word[0]) or (word[0].lower() in GRAMMAR_WORDS and not _ALONE.match(text, word.end())):
        return True
    if word[0].isupper() and len(word[0]) < 5 and re.match(" [a-z]", text[word.end() :]):
        return True
    return (is_eponym(word[0]) or is_ordinary(word[0])) and _describes_next_word(text, word.end())


def _mark_labelled(label: re.Match[str]) -> str:
    text, start = label.string, label.start("run")
    end = start
    for word in re.compile(_WORD if label["run"] != label["run"].lower() else ".+").finditer(text, start, label.end()):
        if end > start:
            is_new_clause = "," in text[end : word.start()] and re.match(" [a-z]", text[word.end() :])
            if is_new_clause or _starts_findings(word, text):
                break
        elif not label["title"]:
            # "Patient: Smoker", but "Signed by Brown".
            is_remark = word.end() == label.end() and ":" in label[0] and any(map(is_ordinary, word[0].split()))
            if _starts_findings(word, text) or (is_remark and not re.search("(?i)name|by|sign", label[0])):
                return label[0]
        end = word.end()
    return text[label.start() : label.start() if label["title"] else start] + GAP + text[end : label.end()]


def _mark_described(run: re.Match[str]) -> str:
    text = run.string
    if not (description := _DESCRIPTION.search(text, run.start(), run.end() + 24)) or description.start() > run.end():
        return run[0]
    words, name = text[run.start() : description.start()].split(" "), []
    while words and not is_clinical(words[-1]) and words[-1].lower() not in GRAMMAR_WORDS:
        name.append(words.pop())
    # MD is also a macular dystrophy, and a visual field's mean deviation.
    if all(is_eponym(word) or is_ordinary(word) for word in name) and (len(name) < 2 or description[0][0] == " "):
        return run[0]
    return " ".join([*words, GAP]) + text[description.start() : run.end()]


def mark_sure_names(text: str) -> str:
    """Those after a label or a title, or before a degree or an age."""
    # The cheap searches spare most reports the dear ones.
    if _LABEL_HINT.search(text) and re.search("[A-Za-z]", text):
        text = _LABELLED.sub(_mark_labelled, text)
    return _CAPITALISED.sub(_mark_described, text) if _DESCRIPTION.search(text) else text


def _is_in_a_names_place(before: str, after: str, lone: bool) -> bool:
    if _PERSON_VERB.match(after):
        return True
    # "Morning Glory anomaly" and "Van Herick 2" describe what follows.
    if (following := _NEXT_WORD.match(after)) and following[1] not in GRAMMAR_WORDS:
        return False
    sentence = re.split(r"[.;]\s|[\n。]", before[-200:])[-1].strip()
    if sentence.endswith(":"):
        return not (lone and is_clinical(sentence.split()[-1][:-1]))
    if sentence:
        return not _BEFORE_TERM.search(sentence)
    # Any word has a capital here, so a lone one must stand as a heading or a signature does.
    return not lone or bool(re.match(r"\W*$|\.? *\n|, [A-Z][a-z]| ?[/(]", after) or (not before and after[0] == "."))


def mark_likely_names(text: str, lower_case_words: Container[str]) -> str:
    """Capitalised words that are no known word, where neither a sentence's start nor an eponym explains the capital."""

    def is_unknown(word: str) -> bool:
        if len(word) < (5 if word.isupper() else 2) or word.lower() in lower_case_words:
            return False
        return not (is_clinical(word) or is_eponym(word) or word.lower() in GRAMMAR_WORDS or is_ordinary(word))

    def mark(run: re.Match[str]) -> str:
        words = list(dropwhile(lambda word: is_clinical(word) or word.lower() in GRAMMAR_WORDS, run[0].split(" ")))
        if not (any(map(is_unknown, words)) or (len(words) > 1 and re.fullmatch(r"[A-Z]\.", words[0]))):
            return run[0]
        start = run.end() - len(" ".join(words))
        is_name = words[-1] in _INSTITUTIONS or (
            not any(map(is_clinical, words)) and _is_in_a_names_place(text[:start], text[run.end() :], len(words) == 1)
        )
        return text[run.start() : start] + GAP if is_name else run[0]

    text = _SURNAME_FIRST.sub(lambda name: GAP if is_unknown(name[1]) else name[0], text)
    return _CAPITALISED.sub(mark, text)
