"""Fetching a dataset through tensorflow-datasets, which verifies its checksums."""

import tempfile
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hier_zoo.data.official.layouts import Part
from hier_zoo.files import cache_folder, replacing

TIMEOUT_SECONDS = 4

# These are read as TFDS prepares them, so that a copy already in TFDS_DATA_DIR serves offline.
PREPARED = ("fashion_mnist", "cifar10", "cifar100")
# Of these only the archives are fetched. Preparing CUB would need OpenCV, for masks that go unused.
ARCHIVED = {"cub200": "caltech_birds2011", "stanford_cars": "cars196"}


class DownloadFailed(Exception):
    """The message is the cause."""


def prepared_parts(name: str) -> list[Part]:
    """The decoded splits. After the first call they come from our cache, without TensorFlow."""
    file = cache_folder() / "downloads" / f"{name}.npz"
    if not zipfile.is_zipfile(file):  # Absent, or cut short.
        builder = _builder(name)
        if not builder.is_prepared():
            _fetch(_addresses(builder), builder.download_and_prepare)
        arrays = {}
        for split in ("train", "test"):
            whole = builder.as_dataset(split=split, batch_size=-1, as_supervised=True)
            arrays[f"{split}_images"], arrays[f"{split}_labels"] = map(np.asarray, whole)
        with replacing(file) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)
    return saved_parts(file)


def saved_parts(file: Path) -> list[Part]:
    with np.load(file) as arrays:
        return [Part(arrays[f"{split}_images"], arrays[f"{split}_labels"]) for split in ("train", "test")]


def archive_folder(name: str) -> Path:
    """A folder in the cache with the official archives under their own names."""
    folder = cache_folder() / "downloads" / name
    if folder.is_dir():
        return folder
    builder = _builder(ARCHIVED[name])
    addresses = _addresses(builder)

    def download() -> None:
        import tensorflow_datasets as tfds

        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            manager = tfds.download.DownloadManager(download_dir=scratch, url_infos=builder.url_infos)
            gathered = Path(scratch, name)
            gathered.mkdir()
            for file_name, path in manager.download(addresses).items():
                Path(path).rename(gathered / file_name)
            if not folder.is_dir():  # Another shard of a study may have been faster.
                gathered.rename(folder)

    _fetch(addresses, download)
    return folder


def _builder(tfds_name: str) -> Any:
    if not (find_spec("tensorflow") and find_spec("tensorflow_datasets")):
        raise DownloadFailed("that needs tensorflow and tensorflow-datasets")
    import tensorflow_datasets as tfds

    return tfds.builder_cls(tfds_name)()


def _addresses(builder: Any) -> dict[str, str]:
    """URLs by file name. TFDS also lists CUB's masks, and its former home on Google Drive."""
    return {
        info.filename: url
        for url, info in builder.url_infos.items()
        if info.filename != "segmentations.tgz" and "drive.google.com" not in url
    }


def _fetch(addresses: dict[str, str], download: Callable[[], None]) -> None:
    import requests

    url = next(iter(addresses.values()))
    try:
        # TFDS sets no timeout and retries for minutes, so one quick request comes first.
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
    except requests.RequestException as error:
        raise DownloadFailed(f"{url} did not answer with the file: {type(error).__name__}") from error
    try:
        download()
    except Exception as error:  # TFDS passes on the errors of its network, checksum and file code.
        raise DownloadFailed(str(error).partition("\n")[0] or type(error).__name__) from error
