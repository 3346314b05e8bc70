"""Tidying a report where identifiers were cut out, so that no title, label or comma is left stranded."""

import re

from mrdf.data.text.lexicon import is_clinical

GAP = "\x00"
DEGREE = r"(?:M\.?D|Ph\.?D|MBBS|MBChB|FRC\w+|FACS|RN)\b(?! *[-+−:=]? ?\d)"

_PREPOSITIONS = "on at in by to with from since of per and or cc dated 于 较 自 经 由 请 与 及 和 或"
_LABELS = f"""{_PREPOSITIONS} surname forename
    the is was please call contact phone tel telephone mobile fax email e-mail mail address lives date birth born dob
    d.o.b. dos time exam report study electronically digitally signed reported reviewed read graded dictated verified
    approved authorised authorized checked seen examined prepared typed interpreted performed taken discussed referred
    referring requested attending consultant patient patient's pt name doctor physician signature ophthalmologist grader
    reader photographer technician yours kind best warm thanks thank you for /
    患者 病人 姓名 报告 审核 检查 申请 送检 主治 主任 副主任 操作 复核 签发 阅片 记录 医师 医生 技师 者 人 签名
    签字 出生 日期 时间 联系 咨询 预约 电话 手机 传真 邮箱 方式 致电 拨打 家庭 地址 住址 家住 现住 现居 上次为 术者
    如有疑问 经治 诊断医师 诊断医生
"""
_AFTER = re.compile(
    rf"(?:['’]s\b|,? ?{DEGREE}"
    r"|, (?:[Cc]onsultant|[Aa]ttending)?(?: ?[Oo](?:phthalmolog|ptometr)ist)?(?=[.\n]|$)"
    r"| ?(?:副?主任|主治|住院)?(?:医师|医生|技师|大夫|主任|教授|先生|女士)(?![：:]))*"
)
_STRANDED = re.compile(r"(^|[\n,.;:，。；：]) *(?:[(（]? *\x00[ ,.;:，。；：、/)）]*)+")
_EMPTIED_FIELD = re.compile(r"(?<![^\n.,;]) ?(?:[A-Za-z]+ ){0,2}([A-Za-z]+): *\x00")
_NO_SUBJECT = re.compile(r"(^|\.) *\x00[ ,()\x00]* (?:who )?([a-z])")


def _ending_in(words: str) -> re.Pattern[str]:
    """Matches reversed text, since a search for a suffix would try every position."""
    backwards = (
        re.escape(word[::-1]) + r"(?![a-z]|-[a-z])" * word.isascii()
        for word in sorted(words.split(), key=len, reverse=True)
    )
    return re.compile(
        rf"(?:(?:[ :：#/&【】\[\]]|- )*(?:{'|'.join(backwards)})[【\[]?)*(?: ?[-—–]+(?![\w]))?", re.IGNORECASE
    )


_LAST_PREPOSITIONS, _LAST_LABELS = _ending_in(_PREPOSITIONS), _ending_in(_LABELS)


def _one_mark(stranded: re.Match[str]) -> str:
    """The mark before a gap, unless only the one after it ends the sentence."""
    mark = stranded[1]
    if mark and mark in ",:，：":
        mark = next((end for end in stranded[0] if end in ".;。；"), mark)
    return mark + " " * (mark in ",.;:")


def close_gaps(text: str) -> str:
    if GAP in text:
        *pieces, text = text.split(GAP)
        for piece in reversed(pieces):
            text = _AFTER.sub("", text, count=1)
            # "Referred to <name> for laser" needs its verb.
            goes_on = re.match(r"[ \x00]* [a-z]", text) and not piece.rstrip().endswith(":")
            text = (_LAST_PREPOSITIONS if goes_on else _LAST_LABELS).sub("", piece[::-1], count=1)[::-1] + GAP + text
        text = _EMPTIED_FIELD.sub(lambda field: field[0] if is_clinical(field[1]) else GAP, text)
        text = _NO_SUBJECT.sub(lambda sentence: f"{sentence[1]} {sentence[2].upper()}", text)
        text = _STRANDED.sub(_one_mark, text)
        text = re.sub(r" ?[(（]\x00[)）]|[ \x00]*\x00(?=[,.;])|\x00", "", text)
    return re.sub(r" {2,}", " ", text).strip()
