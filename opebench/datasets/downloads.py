"""Finding a public data set: in the user's data folder, or else by download."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

lazy import pooch

from opebench import __version__
from opebench.core.errors import InputError


@dataclass(frozen=True)
class Download:
    """Where a data set is published."""

    name: str
    url: str
    """The address that each file's name is appended to."""

    checksums: Mapping[str, str | None]
    """The checksum of each file, if one is known. A zip archive is unpacked."""

    def folder(self, data_dir: Path | None) -> Path:
        """Return the data set's folder under ``data_dir``, or download it to the cache."""
        if data_dir is not None:
            return data_dir / self.name
        cache = Path(pooch.os_cache("opebench")) / self.name
        # Zenodo, among others, asks a program to say what it is.
        fetch = pooch.HTTPDownloader(headers={"User-Agent": f"opebench/{__version__}"})
        for file, checksum in self.checksums.items():
            unzip = pooch.Unzip(extract_dir="unpacked") if file.endswith(".zip") else None
            try:
                pooch.retrieve(
                    self.url + file,
                    checksum,
                    fname=file,
                    path=cache,
                    processor=unzip,
                    downloader=fetch,
                )
            except (OSError, ValueError) as error:
                cause = "its checksum is wrong" if "hash" in str(error) else str(error)
                files = f"the contents of {file}" if unzip else ", ".join(self.checksums)
                raise InputError(
                    f"cannot download {self.url + file}: {cause}. Put {files} "
                    f"in a folder DIR/{self.name}, and pass --data-dir DIR"
                ) from None
        return cache

    def file(self, folder: Path, *names: str) -> Path:
        """Find the first of ``names`` that ``folder`` holds, at any depth."""
        for name in names:
            if found := [path for path in folder.rglob(name) if path.is_file()]:
                return min(found, key=lambda path: (len(path.parts), path))
        raise InputError(
            f"{folder / names[0]} is missing. Get it from {self.url}, "
            "or leave out --data-dir and OPEBENCH_DATA to have it downloaded"
        )


def data_folder(given: str | Path | None) -> Path | None:
    """Return the folder that ``--data-dir`` gives, or else ``OPEBENCH_DATA``."""
    folder = given or os.environ.get("OPEBENCH_DATA")
    return Path(folder).expanduser() if folder else None
