"""Finding dates, phone and record numbers, and addresses, but not the measurements that look like them."""

import re

from mrdf.data.text.gaps import GAP
from mrdf.data.text.segment import HAN

# The first lookahead only saves time in Chinese text.
_START, _END = r"(?=[!-~])(?<![A-Za-z\d])(?<!\d[./-])", r"(?![A-Za-z\d]|[./-]\d)"
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:1[0-2]|0?[1-9])", r"(?:3[01]|[12]\d|0?[1-9])"
_ORDINAL = rf"{_DAY}(?:st|nd|rd|th)?"
_MONTH_NAME = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_TIME = r"(?:(?:,? at |[ T]|[上下]午)?\d\d?(?:(?:[:：]\d\d){1,2}(?: ?[AaPp][Mm]\b)?|时(?:\d+分)?)|[上下]午)?"
_NUMERAL = r"[\d〇○零一二三四五六七八九十]"
_UNIT = (
    r"(?! ?(?i:(?:mmhg|[uμµncm]m|m[sgwlj]|db|iu|spots|shots|burns|cells|microns?|o.clock|clock|degrees|weeks|months)"
    r"(?![a-z])|[%°点个度钟]|/[a-zμ]|微米|毫))"
)
_VALUE = rf"[A-Za-z]*-?\+?[(（]?\d[A-Za-z\d)）/-]*(?:[ .-]\d{{3,}}{_END}{_UNIT}| \d\d(?= \d))*"
_STREET = r"(?:Street|St|Road|Rd|Avenue|Ave|Lane|Ln|Drive|Boulevard|Blvd|Way|Close|Court|Place|Square|Terrace|Crescent)"
_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b"

_CONTACT = re.compile(r"(?a:[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?:https?://|www\.)[\w./?=&%-]*[\w/])")
_FIELDS = re.compile(
    r"【?(?:[地住]址[:：】] *[^，。；\n【 ]+|[家现]住(?!院)[^，。；\n]+|性别[ :：】]*[男女]|年龄 ?[:：】] ?\d+ ?岁?)"
    r"|\b(?i:address: *[^.;\n]+|(?:sex|gender): ?\w+|age: ?\d+)"
)
_ENGLISH = re.compile(
    rf"{_START}(?:(?:[A-Z][a-z]{{2,5}}day,? )?"
    rf"(?:{_ORDINAL}(?: of)?[ -]?(?i:{_MONTH_NAME})\.?,?[ -]?(?:{_YEAR}|(?<![ ,])\d\d)"
    rf"|{_MONTH_NAME}\.?[ -](?:{_ORDINAL},? )?{_YEAR}|{_ORDINAL}(?: of)? {_MONTH_NAME}(?: \d\d(?=[.,;]|$))?"
    rf"|(?!(?<!on )May \d+ [a-z]){_MONTH_NAME}\.? {_ORDINAL}){_END}{_UNIT}{_TIME}"
    r"|(?i:(?:MRN|NHS|SSN|UHID|ID|accession|tel|(?:tele)?phone|ph|mobile|fax|call|pager|bleep|ext)\b\.?"
    r"(?: no\b\.?| number)?(?! \d\d?\b(?![ -]\d))|patient(?= \d{4})"
    r"|(?:bed|room)(?= \d+(?:[,;]|\.(?!\d)|$))"
    r"|(?:acc|record|hosp(?:ital)?|case|chart|ref|study|patient|file|unit)\.?(?: no\b\.?| number| ID| ?#))"
    rf" ?[:#]{{0,2}} ?#?{_VALUE}"
    rf"|(?:(?:Flat|Apt|Suite|Unit) \w+, )?\d+[A-Za-z]? (?:[A-Z][a-z]+ ){{1,3}}{_STREET}\b"
    rf"(?:,(?: (?:[A-Z][a-z]+|[A-Z]{{2}}\b|\d+\b))+(?= ?(?:[,.;\n]|$|{_POSTCODE})))*(?:,? {_POSTCODE})?"
    rf"|P\.?O\.? Box \d+|{_POSTCODE})"
)
_CHINESE = re.compile(
    rf"(?:(?:{_YEAR}|[一二]{_NUMERAL}{{3}}) ?年(?:[初底末]| ?{_NUMERAL}{{1,2}} ?月份?(?: ?{_NUMERAL}{{1,3}} ?[日号])?)?"
    rf"|(?:\d\d年|[去今]年)?{_NUMERAL}{{1,2}}月{_NUMERAL}{{1,3}}[日号]"
    rf"|(?<![史程病\d])(?:\d\d|[去今])年\d\d?月(?![余前后])份?){_TIME}"
    rf"|【?(?:(?:住院|门诊|病历|病案|检查|登记|就诊|影像|身份证|医保|社保|流水|编|床|卡|ID){{1,2}}号码?"
    rf"|电话|手机号?|微信号?|邮编)[】:： ]*{_VALUE}"
    rf"|(?<!\d)\d+床|(?=[{HAN}]{{3,40}}+\d+[号弄])"
    rf"(?:[{HAN}]{{2,7}}[省市区县镇乡]){{1,4}}[{HAN}]{{1,8}}[路街道巷村]\d+[号弄](?:\d+(?:号楼|单元|[号栋幢楼室]))*"
)
_SURE = re.compile(
    rf"{_START}(?:(?:{_YEAR}([-/.]){_MONTH}\1{_DAY}|{_DAY}([-/.]){_DAY}\2{_YEAR}){_TIME}{_END}"
    rf"|(?:(?=[\d./-]{{0,6}}(?<!\d)0[1-9])\d\d?([-/.])\d\d?\3\d\d{_TIME}|(?:(?<=on )|(?<=于))\d\d?([-/.])\d\d?\4\d\d"
    r"|\+(?=(?:[ ()-]*\d){9})[\d ()-]+\d|\(\d{2,5}\) ?\d{3,4}[ -]?\d{3,4}|0\d{1,4}[ -]\d{3,4}[ -]?\d{3,4}"
    r"|(?:1-)?\d{3}[ .-]\d{2,4}[ .-]\d{4}(?<![1-9]\d00)"
    r"|(?!rs)[A-Za-z]{0,6}-?\d{7,}[Xx]?(?:-\d+)*|[A-Z]{1,4}-\d+-\d{3,}"
    rf"){_END}{_UNIT})"
)
_UNSURE = re.compile(
    rf"{_START}(?:{_DAY}([-/.]){_DAY}\1\d\d|{_YEAR}[-/.]{_MONTH}|{_MONTH}/{_YEAR}|\d{{3}}[ .-]\d{{3,4}}[ .-]\d{{4}}"
    rf"|[A-Z\d]{{0,4}}-?\d{{5,6}}|[A-Z]{{1,3}}\d{{4}}|\d{{3,4}}-\d{{4}}(?<!00)|(?:(?<=[Ii]n )|(?<=ince )){_YEAR}"
    rf"|(?:(?<=上次为)|(?<=上次)|(?<=于)(?<![大小高低等约]于)|(?<=\bon )){_MONTH}[./][0-3]\d){_END}{_UNIT}"
)
_MEASURED = re.compile(
    r"(?i:IOP|pressure|tension|tonom|acuit|vision|\b(?:BC|UC)?VA\b|RNFL|thick|\bC[MRC]T\b|platelet|\bPLT|WBC|count|load"
    r"|cell|laser|spots|tear|hole|break|clock|ratio\b|axis|\bBP\b|readings|size|diameter|length|dose|power"
    r"|area|titre|titer|mutation|variant|gene\b|\bm\.|\bO[DSU]\b)"
    r"|眼压|视力|厚度|血小板|细胞|计数|激光|点数|裂孔|面积|比|突变|基因|载量|滴度"
)


def _mark_unless_measured(number: re.Match[str]) -> str:
    sentence = re.split(r"[。；;\n]|\. ", number.string[max(number.start() - 60, 0) : number.start()])[-1]
    return number[0] if _MEASURED.search(sentence) and not sentence.endswith(("in ", "since ")) else GAP


def mark_numbers(text: str) -> str:
    if "@" in text or "www." in text or "://" in text:
        text = _CONTACT.sub(GAP, text)
    text = _FIELDS.sub(GAP, text)
    if not text.isascii():
        text = _CHINESE.sub(GAP, text)
    for pattern, replacement in ((_ENGLISH, GAP), (_SURE, GAP), (_UNSURE, _mark_unless_measured)):
        if re.search(r"\d", text):
            text = pattern.sub(replacement, text)
    return text
