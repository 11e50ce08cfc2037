"""Writing a private file so that a crash leaves either its old content or its new content."""

import os
from pathlib import Path


def write_private_file(path: Path, content: bytes) -> None:
    temporary_path = path.with_name(path.name + ".new")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary_path.touch(mode=0o600)
    with temporary_path.open("wb") as output:
        output.write(content)
        output.flush()
        os.fsync(output.fileno())
    rename_durably(temporary_path, path)


def rename_durably(source: Path, destination: Path) -> None:
    source.replace(destination)
    directory = os.open(destination.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
