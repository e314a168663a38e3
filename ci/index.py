"""Uploads to package indexes, so that a rerun finishes what a failed run began."""

import base64
import os
import sys
import time
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

import requests
from pypi_simple import NoSuchProjectError, PyPISimple, UnsupportedContentTypeError

from ci.errors import Conflict, ReleaseError
from ci.installs import environment
from ci.job import Job, sha256
from ci.process import redact, run
from ci.settings import PREFIX, Settings

_TIMEOUT = 60
# A public index takes a while to show new files through its caches.
_WAITS = (2, 5, 15, 30, 60, 120, 240)


@dataclass(frozen=True)
class Index:
    """Where twine writes, where pip reads, and the credentials for both."""

    upload_url: str
    simple_url: str
    username: str = field(repr=False)
    password: str = field(repr=False)

    def missing(self, files: Sequence[Path]) -> list[Path]:
        """Returns those of `files` that the index lacks, and refuses any that it has with another hash."""
        published: dict[str, str] = {}
        wanted = {file.name for file in files}
        with self._client() as client:
            for project in dict.fromkeys(file.name.partition("-")[0] for file in files):
                try:
                    links = client.get_project_page(project, timeout=_TIMEOUT).packages
                except NoSuchProjectError:
                    continue
                for link in links:
                    if link.filename in wanted:
                        published[link.filename] = link.digests.get("sha256") or self._hash_of(link.url, client)
        for file in files:
            if file.name in published and published[file.name] != sha256(file.read_bytes()):
                raise Conflict(file.name, self.simple_url)
        return [file for file in files if file.name not in published]

    def upload(self, files: Sequence[Path]) -> None:
        """Uploads what is missing, one file at a time and in order, stopping at the first failure."""
        twine = [sys.executable, "-m", "twine", "--no-color", "upload", "--non-interactive", "--disable-progress-bar"]
        # A wide terminal keeps twine from breaking a line inside a secret that a server has echoed.
        env = {"TWINE_USERNAME": self.username, "TWINE_PASSWORD": self.password, "COLUMNS": "10000"}
        for file in self.missing(files):
            run(*twine, f"--repository-url={self.upload_url}", file, env=env, secrets=self._secrets)
            print(f"  uploaded {file.name}")

    def check_install(self, job: Job) -> None:
        """Waits until the index lists the release, then installs it from there for each architecture."""
        waits = iter(_WAITS)
        while absent := self.missing(job.files()):
            if (seconds := next(waits, None)) is None:
                raise ReleaseError(f"{self.simple_url} accepted {absent[0].name} but does not list it")
            time.sleep(seconds)
        url = self.simple_url
        if self._reads_with_password:
            url = url.replace("://", f"://{quote(self.username, safe='')}:{quote(self.password, safe='')}@", 1)
        # Our packages come from this index alone and by hash, so that no namesake elsewhere can stand in for them.
        only_here = {"PIP_INDEX_URL": url, "PIP_CONFIG_FILE": os.devnull}
        env = only_here | dict.fromkeys(["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX"])
        for architecture in job.architectures:
            pins = [f"{package.name}=={job.version}" for package in job.packages]
            hashes = [sha256(wheel.read_bytes()) for wheel in job.wheels(architecture)]
            with environment(job.settings["PYTHON"], architecture) as clean:
                pinned = clean.folder / "requirements.txt"
                pinned.write_text("".join(f"{pin} --hash=sha256:{h}\n" for pin, h in zip(pins, hashes, strict=True)))
                run(*clean.pip_install, "--no-deps", "--no-cache-dir", "-r", pinned, env=env, secrets=self._secrets)
                if clean.runs:
                    run(*clean.pip_install, *pins)  # Ours are there now, so this adds what they depend on.
                    clean.smoke_test(job)
            print(f"  installed {job.version} for {architecture} from {self.simple_url}")

    @property
    def _reads_with_password(self) -> bool:
        # The password was given for uploads, so it goes to no other server.
        return urlsplit(self.simple_url)[:2] == urlsplit(self.upload_url)[:2]

    @property
    def _secrets(self) -> list[str]:
        header = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return [self.password, quote(self.password, safe=""), header]

    @contextmanager
    def _client(self) -> Iterator[PyPISimple]:
        auth = (self.username, self.password) if self._reads_with_password else None
        try:
            with PyPISimple(self.simple_url, auth=auth) as client:
                yield client
        except (requests.RequestException, UnsupportedContentTypeError) as error:
            raise ReleaseError(f"cannot read {self.simple_url}: {redact(str(error), self._secrets)}") from None

    def _hash_of(self, url: str, client: PyPISimple) -> str:
        get = client.s.get if urlsplit(url)[:2] == urlsplit(self.upload_url)[:2] else requests.get
        response = get(url, timeout=_TIMEOUT)
        response.raise_for_status()
        return sha256(response.content)


def take_credentials(settings: Settings, environ: MutableMapping[str, str]) -> dict[str, tuple[str, str]]:
    """Removes the credentials from `environ` and returns them, so that no build or test inherits them."""
    return {
        name: (environ.pop(f"{name}_USERNAME", "") or "__token__", environ.pop(f"{name}_PASSWORD", ""))
        for name in dict.fromkeys(settings.words("INDEX_CREDENTIALS"))
    }


def configured(settings: Settings, credentials: dict[str, tuple[str, str]]) -> list[Index]:
    """Returns the indexes that `settings` name. There is no default, so a release goes only where it is sent."""
    entries, names = settings.words("INDEXES"), settings.words("INDEX_CREDENTIALS")
    if not entries:
        raise ReleaseError(f"set {PREFIX}INDEXES to an index's upload URL, or add the preset no_upload")
    if len(names) not in (1, len(entries)):
        raise ReleaseError(f"INDEX_CREDENTIALS must have one name, or one for each of the {len(entries)} indexes")
    indexes = []
    for entry, name in zip(entries, names * len(entries), strict=False):
        upload_url, _, simple_url = entry.partition("|")
        url = urlsplit(upload_url)
        if url.scheme != "https" and not (url.scheme == "http" and url.hostname in ("127.0.0.1", "::1", "localhost")):
            raise ReleaseError(f"{upload_url} must be an https URL: a password goes in clear text only to this machine")
        username, password = credentials[name]
        if not password:
            raise ReleaseError(f"uploading to {upload_url} needs a password or token in {name}_PASSWORD")
        indexes.append(Index(upload_url, simple_url or f"{upload_url.rstrip('/')}/simple/", username, password))
    return indexes
