"""Addresses of indexes and of files, which may hold credentials."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", url)


def with_credentials(url: str, user: str, password: str) -> str:
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return without_credentials(url).replace("://", f"://{login}@", 1)


def as_url(place: str, folder: Path = Path()) -> str:
    """Return a URL as it is, and a path from `folder` as a `file:` URL."""
    return place if "://" in place else (folder / place.removeprefix("file:")).resolve().as_uri()


def filename_of(url: str) -> str:
    """Return the last step of a URL's path."""
    return unquote(re.split("[?#]", url)[0].rpartition("/")[2])


def local_file(url: str) -> Path | None:
    """Return the path of a `file:` URL, or None for any other."""
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path))
