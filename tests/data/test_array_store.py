import numpy as np
import pytest

from mrdf.data.array_store import COMMIT_EVERY, ArrayStore, erase_rows


def make(keys):
    return ((key, {"a": np.full(2, int(key)), "b": np.full(1, int(key))}, {}) for key in keys)


def contents(store):
    return {
        key: [int(value) for array in store.arrays().values() for value in array[row]]
        for key, row in store.rows.items()
    }


def test_an_interrupted_fill_keeps_what_it_finished(tmp_path):
    keys = [str(n) for n in range(COMMIT_EVERY + 9)]

    def interrupted(missing):
        yield from make(missing[:-1])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ArrayStore(tmp_path, {"a": (2,), "b": (1,)}, np.int32).fill(keys, interrupted)
    with (tmp_path / "rows.bin").open("ab") as file:
        file.write(b"half a row")
    store, asked = ArrayStore(tmp_path, {"a": (2,), "b": (1,)}, np.int32), []
    store.fill(keys, lambda missing: asked.extend(missing) or make(missing))
    assert asked == keys[COMMIT_EVERY:]
    assert contents(store) == {key: [int(key)] * 3 for key in keys}


def test_rows_lost_from_the_file_are_made_again(tmp_path):
    store = ArrayStore(tmp_path, {"a": (2,), "b": (1,)}, np.int32)
    store.fill("123", make)
    store.file.write_bytes(store.file.read_bytes()[:17])
    store.fill("123", make)
    assert contents(store) == {"1": [1] * 3, "2": [2] * 3, "3": [3] * 3}


def test_erased_rows_and_rows_that_a_kill_left_are_gone_from_every_byte(tmp_path):
    store, secret = ArrayStore(tmp_path, {"a": (2,), "b": (1,)}, np.int32), "1234567891"
    store.fill(["1", secret, "3"], make)
    with store.file.open("ab") as file:
        file.write(np.int32(secret).tobytes() * 3)
    for _ in range(2):
        erase_rows(tmp_path, lambda key: key == secret)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert secret.encode() not in stored and np.int32(secret).tobytes() not in stored
    asked = []
    store.fill("134", lambda missing: asked.extend(missing) or make(missing))
    assert asked == ["4"] and {key: contents(store)[key] for key, _ in store.facts()} == {
        k: [int(k)] * 3 for k in "134"
    }
