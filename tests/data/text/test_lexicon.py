from mrdf.data.text.lexicon import is_clinical, is_eponym, is_ordinary


def test_clinical_words_are_known_by_list_or_by_form():
    assert all(map(is_clinical, ["Drusen", "NPDR", "Foveoschisis", "Staphyloma", "Cotton-wool"]))
    assert not any(map(is_clinical, ["Madeupson", "Fakeyama", "Al-Example", "Weiss"]))


def test_eponyms_are_known_in_compounds():
    assert all(map(is_eponym, ["Bruch's", "Coats-like", "Vogt-Koyanagi-Harada"]))


def test_pydicom_still_gives_ordinary_words():
    assert is_ordinary("Smoker")
    assert not is_ordinary("Madeupson")
