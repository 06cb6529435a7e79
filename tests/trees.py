"""Sources that are only listed, never read."""

import shlex

import pytest

from meddistill.config.ingest import Ingest
from meddistill.data.source import list_files
from meddistill.errors import UserError
from meddistill.scaffold import compose


def lay(root, paths):
    """Files that differ, and are images only by name."""
    for path in paths:
        write(root / path, path)
    return root


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")


def listed(path, **settings):
    return list_files(path, Ingest(**settings))


def said(path, *fields, layout=None, settings=None):
    """Each used file's relative path, with its `fields`."""
    listing = list_files(path, settings or Ingest(layout=layout))
    entries = [entry for entry in listing.entries if not entry.skipped]
    return [
        (entry.path.removeprefix(f"{listing.root}/"), *(getattr(entry, own) for own in fields)) for entry in entries
    ]


def pasted(path, cause=None):
    """The settings that the stop for `path` ends with, as a shell would pass them."""
    with pytest.raises(UserError, match=cause) as error:
        listed(path)
    return compose(None, None, shlex.split(str(error.value).splitlines()[-1])[1::2]).ingest
