"""Versioned `.npz` files of plain numbers, written atomically and checked as they are read. See docs/files.md."""

from __future__ import annotations

import errno
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np

from probgrad.inputs import Label

Path = str | os.PathLike[str]

FORMAT = "probgrad"
_HEADER, _FOLDER, _SUFFIX = "header.npy", "arrays/", ".npy"
_CHUNK = 1 << 24  # bytes read at once


class FileFormatError(ValueError):
    """A file cannot be loaded: it is damaged, foreign or too new, or it belongs to another model."""


def refusal(path: Path, cause: str) -> FileFormatError:
    return FileFormatError(f"Cannot load {os.fspath(path)!r}: {cause}.")


class Archive(NamedTuple):
    """What a file holds."""

    path: str
    version: int
    meta: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @contextmanager
    def interpreting(self) -> Iterator[None]:
        """Within this, tripping over a missing or ill-typed entry is reported as damage to the file."""
        try:
            yield
        except FileFormatError:
            raise
        except KeyError as error:
            raise refusal(self.path, f"it is damaged: it has no entry {error}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise refusal(self.path, f"it is damaged: {str(error).rstrip('.')}") from None


def write_archive(path: Path, kind: str, version: int, meta: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Save `arrays` of numbers, under any names, and `meta`, which JSON can hold. `path` gets no suffix added.

    Whatever happens, `path` holds either its earlier contents or all of the new ones.
    """
    import zipfile
    from urllib.parse import quote

    header = {"format": FORMAT, "kind": kind, "version": version, "meta": meta}
    members = {_HEADER: np.array(json.dumps(header, default=lambda array: array.tolist()).encode())}
    for name, given in arrays.items():
        array = np.asarray(given, order="C")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"Only numbers can be saved, but {name!r} has dtype {array.dtype}.")
        members[_FOLDER + quote(name) + _SUFFIX] = array
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file beside `path`, which takes its place only once it is whole and on the disk."""
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"Cannot save to {os.fspath(path)!r}: it exists, and is not a regular file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):  # a rename would ask only about the folder
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(target).st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # the user's path, not the draft's
        raise


def read_archive(path: Path, kind: str, newest: int) -> Archive:
    """Load a file of this `kind`, whose version is at most `newest`. It takes no more memory than the file's size."""
    import zipfile
    from urllib.parse import unquote

    with open(os.fspath(path), "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise refusal(path, "it is not a file that probgrad saved")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_directory(path, archive.infolist(), os.fstat(file.fileno()).st_size)
                version, meta = _read_header(path, _read_array(archive, _HEADER, "S"), kind, newest)
                arrays = {
                    unquote(name.removeprefix(_FOLDER).removesuffix(_SUFFIX)): _read_array(archive, name, "biuf")
                    for name in archive.namelist()
                    if name != _HEADER
                }
        except (FileFormatError, MemoryError):
            raise
        except Exception as error:  # the parsers of zip, .npy and JSON raise a dozen types between them
            raise refusal(path, f"it is truncated or damaged ({error})") from None
    return Archive(os.fspath(path), version, meta, arrays)


def read_labels(items: Any) -> tuple[Label, ...]:
    """A list of names or labels from a header."""
    if others := [each for each in items if not isinstance(each, Label)]:
        raise ValueError(f"it has a {type(others[0]).__name__} in place of a name or a label")
    return tuple(items)


def _check_directory(path: Path, members: list[Any], file_size: int) -> None:
    if not any(member.filename == _HEADER for member in members):
        raise refusal(path, "it is an archive, but not one that probgrad saved")
    if len({member.filename for member in members}) < len(members):
        raise refusal(path, "it is damaged: two of its members have the same name")
    if any(member.compress_type for member in members):
        raise refusal(path, "it is compressed, so it could expand to any size, and probgrad never saves such files")
    if (claimed := sum(member.file_size for member in members)) > file_size:
        raise refusal(path, f"it is damaged: it claims to hold {claimed:,} bytes, but is {file_size:,} bytes long")


def _read_array(archive: Any, name: str, kinds: str) -> np.ndarray:
    with archive.open(name) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in kinds or (dtype.kind == "f" and dtype.char not in "fd"):
            raise ValueError(f"{name} has dtype {dtype}")
        size = archive.getinfo(name).file_size - member.tell()
        if math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{name} claims shape {shape}, but holds {size:,} bytes")
        content = np.empty(size, np.uint8)
        for start in range(0, size, _CHUNK):
            content[start : start + _CHUNK].data[:] = member.read(_CHUNK)  # the last read tests the checksum
    array = content.view(dtype).reshape(shape, order="F" if fortran_order else "C")
    return np.asarray(array, dtype.newbyteorder("="), order="C")


def _read_header(path: Path, text: np.ndarray, kind: str, newest: int) -> tuple[int, dict[str, Any]]:
    header = json.loads(text.item())
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise refusal(path, "it is an archive, but not one that probgrad saved")
    if header["kind"] != kind:
        raise refusal(path, f"it holds a saved {header['kind']}, not a saved {kind}")
    version, meta = header["version"], header["meta"]
    if type(version) is not int or version < 1 or not isinstance(meta, dict):
        raise ValueError("its header is malformed")
    if version > newest:
        raise refusal(path, f"its format is version {version}, newer than the {newest} known here. Upgrade probgrad")
    return version, meta
