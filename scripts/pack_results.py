"""Pack results files, or folders of them, so that people can use `predict` and `exec` without the hardware."""

import io
import sys
import tarfile
from pathlib import Path

from torchvet.results.reader import results_files


def main(out: str, *paths: str) -> None:
    files = results_files([Path(one) for one in paths])
    with tarfile.open(out, "w:xz") as archive:
        for file in sorted(files):
            entry = tarfile.TarInfo(file.name)  # without the user's name
            entry.size = file.stat().st_size
            archive.addfile(entry, io.BytesIO(file.read_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
