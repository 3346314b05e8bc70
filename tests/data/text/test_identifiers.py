"""The sentences here and in the two files beside this one are made up, names too, and model-labelled."""

from pathlib import Path

import pytest

from mrdf.data.text.identifiers import without_identifiers, without_likely_names
from mrdf.data.text.segment import sentences_of
from mrdf.data.text.vocabulary import SPECIAL, build_vocabulary


def lines_of(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()


def cleaned(*reports):
    return without_likely_names([without_identifiers(report) for report in reports])


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("姓名：测试甲 性别：男 年龄：63岁 住院号：ZY0012345\n视盘边界清。", "视盘边界清。"),
        ("患者测试甲，男，视盘边界清。", "男，视盘边界清。"),
        ("视盘边界清。报告医师：测试乙 审核：测试丙 2024年3月5日 10:30", "视盘边界清。"),
        ("视盘边界清。检查者 测试乙", "视盘边界清。"),
        ("视盘边界清。测试乙医生", "视盘边界清。"),
        ("身份证号11010119900307123X，电话：１３８００００００００。视盘边界清。", "视盘边界清。"),
        ("Patient: Planted Name, MRN 0048213, DOB: 03/05/1961. Disc is pink.", "Disc is pink."),
        ("Name: Planted, Name\nDate: 5 March 2024\nLeft eye: drusen.", "Left eye: drusen."),
        ("Disc is pink. Electronically signed by Dr. P. Name on 2024-03-05 10:30.", "Disc is pink."),
        ("Disc is pink. Planted Name, MD", "Disc is pink."),
        ("Disc is pink. planted@example.org", "Disc is pink."),
    ],
)
def test_sure_identifiers_are_removed_from_a_single_report(report, expected):
    assert without_identifiers(report) == expected


@pytest.mark.parametrize(
    "report",
    [
        "C/D 0.3, acuity 20/200, thickness 250-300 μm, leakage at 1:30. Mild DR. Drusen may be present.",
        "Humphrey 24-2 MD -3.5 dB. Record of laser in the 2 o'clock sector.",
        "杯盘比约0.3，动静脉比2:3，2级以上分支模糊，臂-视网膜循环时间：12秒，患者配合欠佳，建议3个月后复查。",
        *lines_of("findings.txt"),
    ],
)
def test_findings_are_kept(report):
    assert cleaned(report) == [report]


def test_the_users_patterns_and_the_cases_own_ids():
    assert without_identifiers("Example Eye Clinic\nAB12: disc is pink", ["^Example.*$"], ["AB12"]) == "disc is pink"


@pytest.mark.parametrize("line", lines_of("identifiers.tsv"))
def test_identifiers_go_and_the_findings_beside_them_stay(line):
    report, expected = line.replace("\\n", "\n").split("\t")
    assert cleaned(report) == [expected]


@pytest.mark.parametrize(("finding", "signature"), [("视盘边界清。", "王晓岚"), ("Disc is pink.", " Madeupson")])
def test_a_bare_name_in_every_report_stays_out_of_the_vocabulary(finding, signature):
    assert without_identifiers(finding + signature) == finding + signature
    reports = cleaned(*[finding + signature] * 5)
    vocabulary = build_vocabulary([(str(i), sentences_of(report, 20)) for i, report in enumerate(reports)], 3)
    assert vocabulary == SPECIAL + sorted(sentences_of(finding, 20)[0])


def test_a_word_that_another_report_has_in_lower_case_is_no_name():
    assert cleaned("Disc is pink. Speckled.", "A speckled macula.")[0] == "Disc is pink. Speckled."


@pytest.mark.parametrize(
    "piece", ["1", "1-", "1 ", "Aa ", "Dr ", "a", " ", "王", "王晓岚", "市", "医师：", "on 2024-03-05 "]
)
def test_a_very_long_report_is_cleaned(piece):
    assert "0048213" not in cleaned(f"MRN 0048213 {piece * (30_000 // len(piece))}.")
