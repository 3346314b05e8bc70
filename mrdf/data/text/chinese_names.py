"""Finding people's names in Chinese text."""

import re
from functools import lru_cache

from mrdf.data.text.gaps import GAP
from mrdf.data.text.lexicon import GIVEN_NAME_CHARACTER, NAME_LIKE_TERM, SURNAME, WORDY_SURNAMES
from mrdf.data.text.segment import HAN, chinese_tokenizer

_STAFF = "(?:报告|审核|检查|申请|送检|诊断|操作|复核|签发|阅片|记录|录入|联系|拍摄)"
_ROLE = "(?:医师|医生|技师|大夫|护士|主任|教授|先生|女士)"
FIELD = rf"(?:(?:{_ROLE}|{_STAFF}[人者员])(?:签名|签字)?|审核|签名|签字|术者|阅片|录入|复核|姓 *名)"

_LABEL = re.compile(rf"(?:(?P<field>{FIELD})|患者|患儿|病人|家属)(?P<colon>[】\]]? ?[:：]|[】\]])? *")
_NAME = re.compile(rf"(?!{NAME_LIKE_TERM}){SURNAME} *{GIVEN_NAME_CHARACTER}{{1,2}}")
_WHOLE_VALUE = re.compile(
    rf"(?:[{HAN}]{{1,6}}(?:·[{HAN}]{{1,6}})+|(?:{SURNAME}|{GIVEN_NAME_CHARACTER}) *{GIVEN_NAME_CHARACTER}{{1,2}})"
    rf"(?![{HAN}])"
)
_SHORT_VALUE = re.compile(rf"[{HAN}]{{2,3}}(?![{HAN}])")
_SEX_OR_AGE = re.compile(r"[，, (（]+(?:[男女]|\d+岁)")
_TITLED = re.compile(
    rf"(?:{SURNAME}{GIVEN_NAME_CHARACTER}{{0,2}}?|(?<![{HAN}]){GIVEN_NAME_CHARACTER}{{3}})(?<!主任)"
    rf"(?= ?(?:副?主任|主治|住院)?{_ROLE})"
)
_EMPTY_FIELD = re.compile(rf"{FIELD}[:：](?=[ _]*(?:[\n。]|$))[ _]*")
_SIGNATURE = re.compile(rf"(?<![^\s。(（/]){_NAME.pattern}(?=[\s)）/]|。?$)")
_PLACE = re.compile(rf"([{HAN}]{{2}})[{HAN}]{{0,12}}?(?:医院|眼科中心|诊所)(?:眼科)?")
# A drug's brand, or 周 as weeks, looks like a name.
_RUN = re.compile(rf"(?P<kept>[{HAN}]{{0,4}}(?:予|口服|注射|使用)[{HAN}、，]+|\d周)|[{HAN}]{{1,100}}")
_AFTER_PERSON = re.compile("因(?!素)|[主自]?[诉述]|[会就复]诊|审核")
_AFTER_EPONYM = re.compile(
    "氏|病(?!史|情)|征|综合|斑|环|线|膜|管|点|孔|结节|状|样|单抗|西普|普|[片液镜仪]|[-－]|注射|眼内|滴|治疗"
)


def _is_word(text: str, min_count: int = 1) -> bool:
    return len(text) > 1 and chinese_tokenizer().FREQ.get(text, 0) >= min_count


def _name_end(text: str, start: int) -> int:
    """Where a name that runs on into its sentence ends, or `start` if there is none."""
    if not (name := _NAME.match(text, start)):
        return start
    end = name.end()
    if _is_word(text[end - 1 : end + 1], 100) and not _is_word(text[end : end + 2], 100):
        end -= 1
    # 高度近视 and 周期性 start with a surname too.
    is_word = any(_is_word(text[start:stop]) for stop in range(end, end + 3))
    return (
        start
        if end - start < 2 or is_word or any(_AFTER_EPONYM.match(text, stop) for stop in (start + 2, end))
        else end
    )


def _unlabelled_name_end(text: str, start: int) -> int:
    """孔源性 and 余平伏 have a name's shape, so such a surname needs a whole name that jieba tags as one."""
    end = _name_end(text, start)
    if end == start or text[start] not in WORDY_SURNAMES or _AFTER_PERSON.match(text, end):
        return end
    is_name = end - start == 3 and not _is_word(text[start + 1 : end]) and _tags(text[start:end]) == ["nr"]
    return end if is_name else start


def _value_end(label: re.Match[str], start: int) -> int:
    text = label.string
    if value := _WHOLE_VALUE.match(text, start):
        # With no colon, 患者 is as often the subject of a finding.
        is_marked = label["colon"] or label["field"] or _SEX_OR_AGE.match(text, value.end())
        if is_marked and (_NAME.fullmatch(value[0]) or not _is_word(value[0])):
            return value.end()
    if "姓" in label[0] and (value := _SHORT_VALUE.match(text, start)):
        return value.end()
    return _name_end(text, start) if label["colon"] else _unlabelled_name_end(text, start)


def _mark_titled(name: re.Match[str]) -> str:
    """A surname can be the end of the word before, as in 感谢 and 主任."""
    if name.start() and _is_word(name.string[name.start() - 1 : name.start() + 1], 1000):
        return name[0][0] + GAP * (len(name[0]) > 1)
    return GAP


def mark_sure_names(text: str) -> str:
    """Those after a label or before a title."""
    for label in reversed(list(_LABEL.finditer(text))):
        end = _value_end(label, label.end())
        if end > label.end():
            while text[end : end + 1] in ("/", "、", " ") and (other := _NAME.match(text, end + 1)):
                if _value_end(label, other.start()) == other.start():
                    break
                end = _value_end(label, other.start())
            text = text[: label.end()] + GAP + text[end:]
    if re.search(_ROLE, text):
        text = _TITLED.sub(_mark_titled, text)
    return _EMPTY_FIELD.sub(lambda field: field[0].rstrip(" _") + GAP, text)


@lru_cache(maxsize=100_000)
def _tags(text: str) -> list[str]:
    from jieba import posseg

    return [word.flag for word in posseg.cut(text)]


def _is_tagged_as_name(text: str) -> bool:
    """jieba splits some names into a surname and a noun; a verb or an adjective there is a finding, as in 周好转."""
    tags = _tags(text)
    return tags[0].startswith("nr") if len(tags) == 1 else tags[-1][0] == "n" or not _is_word(text[1:])


@lru_cache(maxsize=100_000)
def _mark_run(run: str) -> str:
    if place := next((place for place in _PLACE.finditer(run) if _tags(place[1]) == ["ns"]), None):
        return run[: place.start()] + GAP + _mark_run(run[place.end() :])
    for surname in re.finditer(SURNAME, run):
        start = surname.start()
        if start and _is_word(run[start - 1 : start + 1], 20):
            continue
        if (end := _unlabelled_name_end(run, start)) > start and _is_tagged_as_name(run[start:end]):
            return run[:start] + GAP + _mark_run(run[end:])
    return run


def _mark_signature(name: re.Match[str]) -> str:
    is_term = _is_word(name[0], 50) or _AFTER_EPONYM.match(name[0], 2)
    return GAP if not is_term and _is_tagged_as_name(name[0]) else name[0]


def mark_likely_names(text: str) -> str:
    """jieba tags 陈旧 and 青光眼 as names too, so a word's shape and its neighbours must agree with the tag."""
    return _RUN.sub(lambda run: run[0] if run["kept"] else _mark_run(run[0]), _SIGNATURE.sub(_mark_signature, text))
