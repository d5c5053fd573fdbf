"""Downloads, from a server on this computer."""

import hashlib
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import official_layouts as layouts
import pandas as pd
import pytest

from hier_zoo import InputError, load_dataset
from hier_zoo.data import official
from hier_zoo.data.official import download

pytestmark = pytest.mark.filterwarnings("ignore:This copy of")
OFFICIAL_FILES = pd.read_csv(download.DOWNLOADS)
WRITERS = {
    "fashion_mnist": layouts.fashion_mnist,
    "cifar10": partial(layouts.cifar, classes=10),
    "cifar100": partial(layouts.cifar, classes=100),
    "cub200": layouts.cub200,
    "stanford_cars": layouts.stanford_cars,
}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """`publish(name)` serves a small dataset under the official file names. Clear `awake` to stall."""
    folder, requests, awake = tmp_path / "host", [], threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if awake.wait(1):
                super().do_GET()

        def log_message(self, *_):
            pass

    def publish(name):
        splits = WRITERS[name](folder)
        files = OFFICIAL_FILES[OFFICIAL_FILES["dataset"] == name].copy()
        endings = [url.rpartition("/")[2] for url in files["url"]]
        contents = [(folder / ending.partition("?")[0]).read_bytes() for ending in endings]
        files["url"] = [f"http://127.0.0.1:{server.server_port}/{ending}" for ending in endings]
        files["sha256"] = [hashlib.sha256(content).hexdigest() for content in contents]
        files.to_csv(download.DOWNLOADS, index=False)
        return splits

    monkeypatch.setattr(download, "DOWNLOADS", tmp_path / "downloads.csv")
    monkeypatch.setattr(official, "DEBIAN_FASHION_MNIST", tmp_path / "absent")
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    awake.set()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(publish=publish, folder=folder, requests=requests, awake=awake)
        server.shutdown()


@pytest.mark.parametrize("name", WRITERS)
def test_a_dataset_is_downloaded_once_and_without_tensorflow(host, monkeypatch, name):
    for module in ("tensorflow", "tensorflow_datasets"):
        monkeypatch.setitem(sys.modules, module, None)
    splits = host.publish(name)
    data = load_dataset(name)
    for split, (_, labels) in zip((data.train, data.test), splits, strict=True):
        assert sorted(split.labels[:, -1]) == sorted(labels)
        assert np.allclose(split.images[:].mean(axis=(1, 2, 3)), split.labels[:, -1] + 3, atol=0.45)
    assert load_dataset(name).train.fingerprint() == data.train.fingerprint()
    assert len(host.requests) == len(set(host.requests)) == len(list(host.folder.iterdir()))


@pytest.mark.parametrize("name", ["cifar10", "cub200"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [("changed", "SHA256"), ("gone", "404"), ("silent", "timed out"), ("slow", "took more")],
)
def test_a_failed_download_says_why_and_leaves_nothing(host, tmp_path, monkeypatch, name, fault, message):
    host.publish(name)
    (file,) = host.folder.iterdir()
    with monkeypatch.context() as patch:
        if fault == "changed":
            file.write_text("Please sign in")
        elif fault == "gone":
            file.unlink()
        elif fault == "silent":
            host.awake.clear()
            patch.setattr(download, "SILENT_SECONDS", 0.05)
        else:
            patch.setattr(download, "TOTAL_SECONDS", -1)
        with pytest.raises(InputError, match=f"(?s){message}.*Get {file.name}.*path="):
            load_dataset(name)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    host.awake.set()
    host.publish(name)
    assert len(load_dataset(name).train) == 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_a_copy_that_tfds_prepared_is_used_and_has_the_order_of_a_download(host, tmp_path, monkeypatch, name):
    import tensorflow_datasets as tfds

    host.publish(name)
    downloaded = load_dataset(name)
    (archive,) = host.folder.iterdir()
    builder = tfds.builder_cls(name)(data_dir=tmp_path / "tfds")
    unpacked = official.unpack_in_cache(archive)
    for labels_file, count in (
        ("batches.meta.txt", 10),
        ("coarse_label_names.txt", 20),
        ("fine_label_names.txt", 100),
    ):
        (next(unpacked.iterdir()) / labels_file).write_text("\n".join(map(str, range(count))))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: unpacked)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    monkeypatch.setenv("HIER_ZOO_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)  # It must run in a process of its own.
    prepared = load_dataset(name)
    assert len(host.requests) == 1
    assert prepared.train.fingerprint() == downloaded.train.fingerprint()
    assert prepared.test.fingerprint() == downloaded.test.fingerprint()
