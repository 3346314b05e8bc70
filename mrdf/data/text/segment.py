"""Chinese and English reports as sentences and words."""

import logging
import re
from functools import cache, lru_cache
from typing import Any

TOKENIZER = "jieba for Chinese, NLTK for English; lower case, without punctuation"
HAN = r"\u3400-\u9fff"

_RUNS = re.compile(
    r"(?P<han>[\u3400-\u9fff]+)|(?P<mark>[，。；：！？、（）【】《》“”\"])|[^\u3400-\u9fff，。；：！？、（）【】《》“”\"]+"
)
_SENTENCE_END = re.compile(r"(?<=[。！？；!?;])|(?<=\.)(?<!\b[a-z]\.[a-z]\.)(?=\s|[\u3400-\u9fff])")
_CLAUSE_ENDS = {"，", ",", "、", "：", ":"}


@cache
def chinese_tokenizer() -> Any:
    import jieba

    jieba.setLogLevel(logging.WARNING)
    jieba.initialize()
    return jieba.dt


@lru_cache(maxsize=100_000)
def _run_words(run: str, chinese: bool) -> list[str]:
    if chinese:
        return chinese_tokenizer().lcut(run)
    from nltk import word_tokenize

    return word_tokenize(run, preserve_line=True)


def _words(sentence: str) -> list[str]:
    words = []
    for run in _RUNS.finditer(sentence):
        words += run[0].split() if run["mark"] or run[0].isspace() else _run_words(run[0], bool(run["han"]))
    return words


def _whole_sentences(report: str) -> list[list[str]]:
    sentences = []
    lines = [line.strip() for line in report.splitlines() if line.strip()]
    for line in lines:
        # A line break often stands for a full stop, and a draft is one line.
        if len(lines) > 1 and line[-1].isalnum():
            line += "." if line.isascii() else "。"
        sentences += [_words(sentence) for sentence in _SENTENCE_END.split(line)]
    return [sentence for sentence in sentences if any(map(_is_word, sentence))]


def sentences_of(report: str, max_words: int) -> list[list[str]]:
    """No word is lost: a long sentence is split after its last clause that fits, else at the limit."""
    sentences = []
    for words in _whole_sentences(report):
        while len(words) > max_words:
            cut = max((i + 1 for i in range(max_words) if words[i] in _CLAUSE_ENDS), default=max_words)
            sentences.append(words[:cut])
            words = words[cut:]
        sentences.append(words)
    return sentences


def _is_word(token: str) -> bool:
    return any(character.isalnum() for character in token)


def scoring_words(report: str) -> list[str]:
    return [word.lower() for sentence in _whole_sentences(report) for word in sentence if _is_word(word)]
