import pytest

from mrdf.data.text.identifiers import without_identifiers
from mrdf.data.text.segment import scoring_words, sentences_of
from mrdf.data.text.vocabulary import SPECIAL, as_text, build_vocabulary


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
def test_identifiers_are_removed(report, expected):
    assert without_identifiers(report) == expected


@pytest.mark.parametrize(
    "report",
    [
        "C/D 0.3, acuity 20/200, thickness 250-300 μm, leakage at 1:30. Mild DR. Drusen may be present.",
        "Humphrey 24-2 MD -3.5 dB. Record of laser in the 2 o'clock sector.",
        "杯盘比约0.3，动静脉比2:3，2级以上分支模糊，臂-视网膜循环时间：12秒，患者配合欠佳，建议3个月后复查。",
    ],
)
def test_findings_are_kept(report):
    assert without_identifiers(report) == report


def test_the_users_patterns_and_the_cases_own_ids():
    assert without_identifiers("Example Eye Clinic\nAB12: disc is pink", ["^Example.*$"], ["AB12"]) == "disc is pink"


def test_a_word_needs_three_patients_however_often_one_has_it():
    reports = [("a", [["planted", "disc"]])] * 9 + [("b", [["planted", "disc"]]), ("c", [["disc"]])]
    assert build_vocabulary(reports, 3) == [*SPECIAL, "disc"]


@pytest.mark.parametrize(
    ("report", "sentences"),
    [("视盘边界清晰，C/D约0.3。黄斑区未见渗漏！", 2), ("Left eye: mild DR (grade 1.5). The eye's disc isn't pale.", 2)],
)
def test_words_join_back_into_the_report(report, sentences):
    found = sentences_of(report, 20)
    assert len(found) == sentences
    assert as_text([word for sentence in found for word in sentence]) == report


def test_a_long_sentence_is_split_at_clauses_and_loses_nothing():
    found = sentences_of("视盘边缘模糊，血管纹理模糊，黄斑模糊，提示白内障", 8)
    assert ["".join(words) for words in found] == ["视盘边缘模糊，血管纹理模糊，", "黄斑模糊，提示白内障"]
    assert [len(words) for words in sentences_of("a " * 19, 8)] == [8, 8, 3]


def test_scoring_words_are_lower_case_without_punctuation():
    assert scoring_words("Mild DR.\r\n提示白内障。") == ["mild", "dr", "提示", "白内障"]
