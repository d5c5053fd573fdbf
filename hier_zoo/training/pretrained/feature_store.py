"""Feature vectors on disk, one per backbone and photo. The least recently used go first."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from hier_zoo.errors import InputError
from hier_zoo.files import cache_folder

MOST_BYTES = 4 * 2**30
# Seconds to wait while another process writes.
PATIENCE = 600


class FeatureStore:
    """The vectors of one backbone, by the digest of each image's pixels."""

    def __init__(self, database: sqlite3.Connection, backbone: bytes) -> None:
        self.database = database
        self.backbone = backbone

    def read(self, digest: np.uint64) -> np.ndarray | None:
        row = self.database.execute(
            "SELECT vector FROM vectors WHERE key = ?", [self._key(digest)]
        ).fetchone()
        return row and np.frombuffer(row[0], np.float32)

    def write(self, digests: np.ndarray, vectors: np.ndarray) -> None:
        """Stores vectors at once, so that a killed run keeps them."""
        pairs = zip(digests, vectors.astype(np.float32), strict=True)
        rows = [(self._key(digest), vector.tobytes()) for digest, vector in pairs]
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        self.mark_used(digests)

    def mark_used(self, digests: np.ndarray) -> None:
        """Keeps the times in a table of their own, so that reading rewrites no vector."""
        rows = [(self._key(digest), time.time()) for digest in digests]
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", rows)

    def evict(self) -> None:
        """Deletes what exceeds `MOST_BYTES`. SQLite gives the room to later vectors."""
        with self.database:
            self.database.execute(
                """DELETE FROM vectors WHERE key IN (SELECT key FROM (
                       SELECT key, sum(length(vector)) OVER (ORDER BY time DESC, key) AS newer_bytes
                       FROM vectors LEFT JOIN uses USING (key)) WHERE newer_bytes > ?)""",
                [MOST_BYTES],
            )
            self.database.execute("DELETE FROM uses WHERE key NOT IN (SELECT key FROM vectors)")

    def _key(self, digest: np.uint64) -> bytes:
        return self.backbone + int(digest).to_bytes(8, "little")


@contextmanager
def opening_store(backbone: bytes) -> Iterator[FeatureStore]:
    path = cache_folder() / "features.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, PATIENCE)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            database.execute("CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL)")
            yield FeatureStore(database, backbone)
    except (sqlite3.DatabaseError, OSError) as error:
        raise InputError(
            f"Cannot use the cache of features {path}: {error}. If it is damaged, delete it; "
            "if the disk is full, set HIER_ZOO_CACHE to a folder with room."
        ) from error
