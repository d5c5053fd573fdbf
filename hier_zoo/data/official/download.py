"""Fetching a dataset's official files.

downloads.csv has their addresses and checksums, as tensorflow-datasets 4.9.10 records them.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

DOWNLOADS = Path(__file__).with_name("downloads.csv")
SILENT_SECONDS = 60
TOTAL_SECONDS = 6 * 3600

_READ_TFDS_COPY = """
import sys, numpy, tensorflow_datasets as tfds
name, file = sys.argv[1:]
builder, arrays = tfds.builder_cls(name)(), {}
for split in ("train", "test"):
    whole = builder.as_dataset(split=split, batch_size=-1, as_supervised=True)
    arrays[split + "_images"], arrays[split + "_labels"] = whole
numpy.savez(file, **arrays)
"""


class DownloadFailed(Exception):
    """The message is the cause."""


class _TimedProgress(tqdm):
    """A progress bar that also ends a download which trickles on for too long."""

    def __init__(self, name: str) -> None:
        super().__init__(desc=name, total=1, unit="B", unit_scale=True, leave=False, disable=None)
        self.deadline = time.monotonic() + TOTAL_SECONDS

    def __bool__(self) -> bool:
        return True  # pooch passes over a false bar, and tqdm's is false when the size is unknown.

    def update(self, n: Any = 1) -> Any:
        if time.monotonic() > self.deadline:
            raise TimeoutError(f"it took more than {TOTAL_SECONDS:,} seconds")
        return super().update(n)


def download_files(name: str, folder: Path) -> None:
    """Downloads those of a dataset's files that `folder` lacks. A file appears only if its checksum holds."""
    import pooch

    files = pd.read_csv(DOWNLOADS)
    for _, url, checksum in files[files["dataset"] == name].itertuples(index=False):
        file_name = url.rpartition("/")[2].partition("?")[0]
        if (folder / file_name).exists():
            continue
        try:
            with _TimedProgress(file_name) as progress:
                downloader = pooch.HTTPDownloader(progress, chunk_size=8192, timeout=SILENT_SECONDS)
                pooch.retrieve(url, checksum, file_name, folder, downloader=downloader)
        except (OSError, ValueError) as error:  # pooch raises a ValueError for a wrong checksum.
            raise DownloadFailed(f"{url}: {error}") from error


def convert_tfds_copy(name: str, file: Path) -> bool:
    """Saves the copy that tensorflow-datasets has prepared as arrays. Returns False if it has none."""
    home = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    if not any(home.glob(f"{name}/*/dataset_info.json")):
        return False
    # In this process, TensorFlow would take the GPU's memory, even when JAX is the backend.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-c", _READ_TFDS_COPY, name, str(file)]
    return subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0
