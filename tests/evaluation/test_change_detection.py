import numpy as np
import pytest

from mrdf.evaluation.change_detection import find_changes, mean_changed, mean_distance, share_changed

CASES_A_DAY = 40


def alarms(values, test):
    return list(find_changes(values, np.arange(len(values)) / CASES_A_DAY, test))


def images(cases, seed=0):
    """With heavy tails, two eyes to a patient, and a light that differs from day to day."""
    rng = np.random.default_rng(seed)
    values = np.repeat(rng.standard_t(4, (cases // 2, 20)), 2, axis=0) + rng.standard_normal((cases, 20))
    values[:, 0] += np.repeat(rng.standard_normal(cases // CASES_A_DAY), CASES_A_DAY)
    return values


def test_a_steady_year_and_a_few_stray_images_raise_no_alarm():
    values = images(250 * CASES_A_DAY)
    values[5000:5003] += 1000
    assert alarms(values, mean_changed) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_the_mean_is_found_once_and_within_100_cases(seed):
    values = images(1200, seed)
    values[610:, 1:5] += 2
    (alarm,) = alarms(values, mean_changed)
    assert 610 < alarm.window.stop <= 710
    assert alarms(values[: alarm.window.stop], mean_changed)[0].window == alarm.window, "later cases do not matter"


def test_a_change_of_one_share_is_found_and_rare_or_constant_ones_raise_no_alarm():
    chances = np.tile([0, 0.005, 0.1, 0.5, 1], (10_000, 1))
    chances[9000:, 2] = 0.4
    (alarm,) = alarms(1.0 * (np.random.default_rng(0).random(chances.shape) < chances), share_changed)
    assert 9000 < alarm.window.stop <= 9100 and alarm.columns.tolist() == [2]


@pytest.mark.parametrize("distance", [0, 0.5, 3])
def test_the_interval_of_a_distance_covers_it(distance):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        offsets = np.repeat(rng.standard_normal((50, 20)), 2, axis=0) + distance / np.sqrt(20)
        _, (low, high) = mean_distance(offsets, np.arange(100) // 2)
        covered.append(low <= distance <= high)
    assert np.mean(covered) >= 0.92
