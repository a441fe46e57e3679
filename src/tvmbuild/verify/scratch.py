"""The folder that holds a throwaway environment."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tvmbuild import storage


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # In the cache, where uv can link files instead of copying them.
    parent = storage.cache_dir() / "verify"
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)
