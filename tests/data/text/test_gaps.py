import pytest

from mrdf.data.text.gaps import GAP, close_gaps


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Disc is pink. Signed by @, MD on @.", "Disc is pink."),
        ("Referred to @ for laser.", "Referred for laser."),
        ("PVR grade A on @.", "PVR grade A."),
        ("Haemorrhage: no @.", "Haemorrhage: no."),
        ("视盘边界清，报告医师：@。", "视盘边界清。"),
    ],
)
def test_labels_go_with_their_gap_and_findings_stay(text, expected):
    assert close_gaps(text.replace("@", GAP)) == expected
