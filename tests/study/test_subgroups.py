import numpy as np

from mrdf.study.subgroups import group_names


def groups(cells):
    return group_names(cells, [str(number) for number in range(len(cells))])


def test_ages_are_cut_at_round_numbers_and_other_text_keeps_its_own_group():
    ages = np.random.default_rng(0).normal(60, 13, 300).round().astype(int)
    names, order = groups([*map(str, ages), "050Y", *["unknown"] * 6, *[""] * 5])
    assert order == ["under 50", "50 to under 60", "60 to under 70", "70 and over", "unknown", "(blank)"]
    assert names.count("under 50") == (ages < 50).sum() and names[300] == "50 to under 60"


def test_numbered_sites_are_not_ranges():
    assert groups([str(site) for site in range(1, 13)] * 20)[1] == [str(site) for site in range(1, 13)]


def test_spellings_are_one_group_and_a_small_group_is_not_named():
    assert groups([*["Canon"] * 4, "canon ", *["Topcon"] * 5, "Dr Wu's"])[1] == ["Canon", "Topcon", "(smaller groups)"]
