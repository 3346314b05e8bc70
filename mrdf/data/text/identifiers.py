"""Removing names, record numbers, dates and signatures from reports."""

import re
from collections.abc import Sequence

# Marks what was removed, so that only punctuation that it leaves stranded is tidied away.
_GAP = "\x00"
_HAN = r"\u4e00-\u9fff"
_EDGE = r"(?=[\s,.;，。；、)）]|$)"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_TIME = r"(?:[ T]?\d{1,2}[:：]\d{2}(?:[:：]\d{2})?)?"
_TITLE = r"(?:Dr|Mr|Mrs|Ms|Miss|Prof)\b\.? ?"
# A word before a colon starts the next field, and these words start the findings.
_NAME_WORD = r"(?!(?:Left|Right|Both|The|No|Normal|Optic|OD|OS|OU)\b)(?:[A-Z]\.|[A-ZÀ-Þ][\w'’-]*\b(?![:：]))"
_NAME = rf"(?:{_TITLE})?{_NAME_WORD}(?: {_NAME_WORD}){{0,3}}(?:, {_NAME_WORD}(?= *[,.;\n]| \w+:|$))?"
_CHINESE_NAME = rf"(?:[{_HAN}] +[{_HAN}]{{1,2}}{_EDGE}|[{_HAN}·]{{1,10}}{_EDGE}|[{_HAN}]{{2,3}}|{_NAME})"
_CHINESE_STAFF = r"(?:报告|审核|检查|申请|送检|诊断|主治|操作|复核|签发|阅片|记录)"

PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"[\w.+-]{1,64}@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+",
        rf"(?<!\d)\d{{4}} ?年(?: ?\d{{1,2}} ?月(?: ?\d{{1,2}} ?[日号])?)?{_TIME}|\d{{1,2}}月\d{{1,2}}[日号]",
        rf"(?<![\d.])(?:\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}|\d{{1,2}}([-/.])\d{{1,2}}\2\d{{2,4}})(?!\d){_TIME}",
        rf"\b(?:{_DAY}[ -]{_MONTH},?[ -]\d{{2,4}}|{_MONTH} (?:{_DAY},? )?\d{{4}})\b{_TIME}",
        rf"\b(?:on|at) {_GAP}",
        r"(?<!\d)\d{3,4}[- ]\d{2,4}[- ]\d{4}(?!\d)",
        r"(?:住院|门诊|病历|病案|检查|登记|就诊|影像|身份证|编|床|卡|ID)号码? ?[:：]? ?[A-Za-z0-9-]*",
        r"(?i:\b(?:MRN|(?:patient |case |study )?ID|(?:record|hospital|accession)(?: no\.?| number)?))"
        r" ?[:：#]? ?#?[A-Za-z-]*\d[\w-]*",
        r"(?<![\d.])[A-Za-z]{0,6}-?\d{5,}[\dXx-]*",
        r"(?:(?:出生|检查|报告|审核)(?:日期|时间)|日期|(?:联系)?电话) ?[:：]",
        r"(?i:\b(?:(?:exam|report|study) )?(?:date(?: of birth)?|DOB|phone|tel|e-?mail|MRN)) ?[:：]",
        r"性别 ?[:：]? ?[男女]|年龄 ?[:：] ?\d+ ?岁?|(?i:\b(?:sex|gender): ?\w+|\bage: ?\d+)",
        rf"(?:患者|病人)?姓 *名 ?[:：]? *{_CHINESE_NAME}?",
        rf"(?:患者|病人) ?(?:[:：] ?[{_HAN}]{{2,3}}{_EDGE}|[{_HAN}]{{2,3}}(?=[，, ]+(?:[男女]|\d+岁)))",
        rf"(?:{_CHINESE_STAFF}?(?:医师|医生|技师)(?:签名|签字)?|{_CHINESE_STAFF}[人者]|审核|签名|签字)"
        rf" ?[:：] *{_CHINESE_NAME}?",
        rf"{_CHINESE_STAFF}(?:医师|医生|人|者) *[{_HAN}]{{2,3}}{_EDGE}",
        rf"(?<![{_HAN}])[{_HAN}]{{1,3}} ?(?:主任医师|主治医师|医生|医师|主任|教授|先生|女士){_EDGE}",
        r"(?i:\b(?:(?:electronically )?(?:signed|reported|reviewed|read|dictated|verified|approved) by ?:?"
        rf"|(?:patient(?:'s)? name|patient|name|signed|signature|physician|doctor|ophthalmologist) ?:)) *{_NAME}",
        rf"\b{_TITLE}{_NAME}",
        rf"\b{_NAME_WORD}(?: {_NAME_WORD}){{1,2}},? (?:M\.?D\.?|MBBS|FRCOphth){_EDGE}(?! *[-+−:=\d])",
    )
]
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B) if chr(code).isalnum()}
_STRANDED = re.compile(r"(^|[\n,.;:，。；：])[ ]*(?:[(（]? *\x00[ ,.;:，。；：、)）]*)+")


def without_identifiers(report: str, patterns: Sequence[str] = (), own_ids: Sequence[str] = ()) -> str:
    """`patterns` are the user's own; `own_ids` are the case's and the patient's."""
    text = report.replace(_GAP, "")
    for pattern in patterns:
        text = re.sub(pattern, _GAP, text, flags=re.MULTILINE)
    text = text.translate(_FULL_WIDTH)
    for own in own_ids:
        # A short number is more likely a measurement.
        if len(own) >= (4 if own.isascii() else 2) and own in text:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(own)}(?![A-Za-z0-9])", _GAP, text)
    for built_in in PATTERNS:
        text = built_in.sub(_GAP, text)
    text = _STRANDED.sub(lambda found: found[1] + (" " if found[1].isascii() else ""), text)
    return re.sub(r" {2,}", " ", text.replace(_GAP, "")).strip()
