import pytest

from mrdf.data.text.segment import scoring_words, sentences_of
from mrdf.data.text.vocabulary import as_text


@pytest.mark.parametrize(
    ("report", "sentences"),
    [("视盘边界清晰，C/D约0.3。黄斑区未见渗漏！", 2), ("Left eye: mild DR (grade 1.5). The eye's disc isn't pale.", 2)],
)
def test_words_join_back_into_the_report(report, sentences):
    split = sentences_of(report, 20)
    assert len(split) == sentences
    assert as_text([word for sentence in split for word in sentence]) == report


def test_a_long_sentence_is_split_at_clauses_and_loses_nothing():
    split = sentences_of("视盘边缘模糊，血管纹理模糊，黄斑模糊，提示白内障", 8)
    assert ["".join(words) for words in split] == ["视盘边缘模糊，血管纹理模糊，", "黄斑模糊，提示白内障"]
    assert [len(words) for words in sentences_of("a " * 19, 8)] == [8, 8, 3]


def test_scoring_words_are_lower_case_without_punctuation():
    assert scoring_words("Mild DR.\r\n提示白内障。") == ["mild", "dr", "提示", "白内障"]
