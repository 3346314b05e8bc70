import pytest

from mrdf.bench import batches, draft_reports, measure


def test_both_routes_do_the_same_amount_of_work(tmp_path):
    ours, plain = batches(tmp_path)
    assert sum(views.numel() for views in ours()) == plain().numel()
    ours, plain = draft_reports(tmp_path)
    assert (len(ours()), len(plain())) == (16, 16 * 10 * 20)


def test_the_ratio_is_that_of_the_medians():
    result = measure("draft_reports", repeats=1)
    assert result["speedup"] == pytest.approx(result["plain_seconds"] / result["seconds"])
