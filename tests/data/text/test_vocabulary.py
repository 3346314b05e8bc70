from mrdf.data.text.vocabulary import END, SPECIAL, UNKNOWN, build_vocabulary, encode


def test_a_word_needs_three_patients_however_often_one_has_it():
    reports = [("a", [["planted", "disc"]])] * 9 + [("b", [["planted", "disc"]]), ("c", [["disc"]])]
    assert build_vocabulary(reports, 3) == [*SPECIAL, "disc"]


def test_a_sentence_of_mostly_unknown_words_is_not_learned():
    sentences = [["pale", "disc", "."], ["rare", "odd", "disc", "."], ["rare", "."]]
    assert encode(sentences, {"disc": 4, ".": 5}) == [[UNKNOWN, 4, 5, END]]
