import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from photo_files import noise, write_folders, write_photo
from PIL import Image

from hier_zoo import InputError
from hier_zoo.data import images, pixels, store

SHAPE = (8, 8, 3)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def files(tmp_path):
    return write_folders(tmp_path, ["photos"], 20)


@pytest.fixture
def decoded(monkeypatch):
    calls, read = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda file, shape: calls.append(file) or read(file, shape))
    return calls


def load(files, shape):
    return store.load_images(files, shape)[0]


def stored_files(cache):
    return list(cache.glob("images/*/*"))


def expected(files):
    return np.array([noise(file) for file in files])


@pytest.mark.parametrize("positioned", [True, False])
def test_reads_like_an_array_from_many_threads(files, monkeypatch, positioned):
    if not positioned:
        monkeypatch.delattr(os, "preadv", raising=False)
    stored, truth = load(files + files[:2], SHAPE), expected(files + files[:2])
    picks = [3, -1, slice(2, 9, 3), slice(0), *np.random.default_rng(0).integers(0, 22, (100, 16))]
    with ThreadPoolExecutor(4) as pool:
        for rows, batch in zip(picks, pool.map(stored.__getitem__, picks), strict=True):
            assert np.array_equal(batch, truth[rows])
    assert np.array_equal(pixels.digests(stored), pixels.digests(truth))


def test_only_new_files_are_decoded_and_the_cache_does_not_grow(files, decoded, cache, tmp_path):
    first, *_ = store.load_images(files, SHAPE, tmp_path)
    truth, size = expected(files), stored_files(cache)[0].stat().st_size
    for round_ in range(3):
        decoded.clear()
        files = [write_photo(tmp_path / f"new{round_}.png"), *files[:-1]]
        for _ in range(2):
            assert np.array_equal(store.load_images(files, SHAPE, tmp_path)[0], expected(files))
        assert decoded == files[:1]
        assert [path.stat().st_size for path in stored_files(cache)] == [size]
    assert np.array_equal(first, truth)


def test_a_swap_that_keeps_size_and_date_is_noticed(tmp_path):
    for name in "ab":
        Image.fromarray(noise(name)).save(tmp_path / f"{name}.bmp")
        os.utime(tmp_path / f"{name}.bmp", (0, 0))
    load([tmp_path / "a.bmp"], SHAPE)
    (tmp_path / "b.bmp").replace(tmp_path / "a.bmp")
    assert np.array_equal(load([tmp_path / "a.bmp"], SHAPE)[0], noise("b"))


@pytest.mark.parametrize("length", [0, 8, 1000, 10 * (192 + 100) + 8, 20 * (192 + 100)])
def test_a_truncated_store_is_rebuilt(files, cache, length):
    load(files, SHAPE)
    os.truncate(stored_files(cache)[0], length)
    assert np.array_equal(load(files, SHAPE), expected(files))


def test_truncation_while_in_use_is_an_error(files, cache):
    stored = load(files, SHAPE)
    os.truncate(stored_files(cache)[0], 1000)
    with pytest.raises(InputError, match="cut short"):
        stored[:]


def test_a_kill_and_two_processes_at_once(files, cache):
    script = "import os, sys; from hier_zoo.data import store; {}; store.load_images(sys.argv[1:], (8, 8, 3))"
    killed = subprocess.run([sys.executable, "-c", script.format("os.fsync = os._exit"), *files], check=False)
    assert killed.returncode and [path.name[0] for path in stored_files(cache)] == ["."]
    racers = [subprocess.Popen([sys.executable, "-c", script.format("pass"), *files]) for _ in range(2)]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert len(stored_files(cache)) == 1
    assert np.array_equal(load(files, SHAPE), expected(files))


def test_a_full_disk_is_named_and_leaves_nothing(files, cache, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    for module, name, stand_in in [
        (os, "fsync", full),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=9)),
    ]:
        with monkeypatch.context() as patch, pytest.raises(InputError, match="HIER_ZOO_CACHE"):
            patch.setattr(module, name, stand_in)
            load(files, SHAPE)
        assert not stored_files(cache)
    assert np.array_equal(load(files, SHAPE), expected(files))


def test_a_bad_file_does_not_cause_a_rewrite(files, cache, decoded):
    files[4].write_bytes(b"")
    load(files, SHAPE)
    before = stored_files(cache)
    decoded.clear()
    stored, _, unreadable = store.load_images(files, SHAPE)
    assert list(unreadable) == [4] and np.array_equal(stored, expected(files[:4] + files[5:]))
    assert decoded == [files[4]] and stored_files(cache) == before


def test_stores_unused_for_a_month_are_deleted(files, cache):
    load(files, SHAPE)
    (old,) = stored_files(cache)
    os.utime(old.parent, (0, 0))
    load(files[:5], SHAPE)
    assert not old.exists() and len(stored_files(cache)) == 1
