"""The file format: named arrays and JSON. It knows nothing of models; docs/file-format.md specifies it."""

from nearkin.storage.atomic import locked, replacing
from nearkin.storage.layout import FileError
from nearkin.storage.reading import Deferred, Saved, checked, read, refusing
from nearkin.storage.writing import Bulk, save

__all__ = [
    "Bulk",
    "Deferred",
    "FileError",
    "Saved",
    "checked",
    "locked",
    "read",
    "refusing",
    "replacing",
    "save",
]
