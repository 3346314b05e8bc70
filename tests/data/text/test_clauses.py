import pytest

from mrdf.data.text.clauses import clauses_of, with_note, without_note


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("C/D 0.3, leakage at 1:30. No drusen", ["C/D 0.3", "leakage at 1:30", "No drusen"]),
        (
            "The disc, vessels, and macula are clear, i.e. normal.",
            ["The disc, vessels, and macula are clear", "i.e. normal"],
        ),
        ("视盘、血管可见，黄斑模糊。\n提示白内障", ["视盘、血管可见", "黄斑模糊", "提示白内障"]),
        (" ... ", []),
    ],
)
def test_clauses(report, expected):
    assert [clause.text for clause in clauses_of(report)] == expected


def test_a_clause_stands_under_the_last_eye_and_heading():
    clauses = clauses_of("Clear media. OD: late phase: leakage. Pale disc. 左眼未见异常。")
    assert [(clause.eye, clause.heading) for clause in clauses] == [
        *[("", ""), ("right", "od")],
        *[("right", "late phase")] * 3,
        ("left", ""),
    ]


@pytest.mark.parametrize(
    ("draft", "noted"), [("Drusen.", "Drusen. Not examined: FFA, OCT."), ("出血。", "出血。未检查：FFA、OCT。")]
)
def test_the_note_is_in_the_drafts_language_and_is_not_scored(draft, noted):
    assert with_note(draft, ["FFA", "OCT"]) == noted and without_note(noted) == draft == with_note(draft, [])
