"""Takes checked files to staging, the store and the indexes."""

from collections.abc import Callable, MutableMapping

from ci import index, store, versions
from ci.errors import Conflict, ReleaseError
from ci.job import Job
from ci.project import git


class Publisher:
    """The publishing steps of `job`. Each can be run again, and then does only what is left."""

    def __init__(self, job: Job, environ: MutableMapping[str, str]) -> None:
        self._job = job
        self._credentials = index.take_credentials(job.settings, environ)
        self._staging, self._store = job.uri("STAGING_URI"), job.uri("STORE_URI")
        self.to_store, self.to_index = job.settings.on("UPLOAD_STORE"), job.settings.on("UPLOAD_INDEX")

    def check_ready(self) -> None:
        """Refuses, before the long steps, what could not be published after them."""
        if not self._job.channel:
            raise ReleaseError("an upload needs one of the presets nightly_upload and versions_upload")
        if self.to_store and not (self._staging and self._store):
            raise ReleaseError("an upload to the store needs STAGING_URI and STORE_URI")
        if not self._job.settings["KEEP_DAYS"].isdecimal():
            raise ReleaseError(f"KEEP_DAYS must be a whole number, not {self._job.settings['KEEP_DAYS']!r}")
        self._indexes()
        versions.check_clean(self._job.root)

    def check_names_are_free(self) -> None:
        """Looks for a conflict everywhere before writing anywhere."""
        if self.to_store:
            store.missing(map(str, self._job.files()), f"{self._store}/{self._job.version}")
        for target in self._indexes():
            try:
                target.missing(self._job.files())
            except Conflict:
                raise
            except ReleaseError as error:  # An index that is down must not hold up the others.
                print(f"warning: {error}")

    def stage(self) -> None:
        """Copies the files to this commit's staging folder."""
        store.add(map(str, self._job.files()), self._staged())

    def promote(self) -> None:
        """Copies all that this commit has staged, other platforms' runs included, to the store."""
        store.promote(self._staged(), self._store, self._job.version)

    def prune(self) -> None:
        """Deletes old nightlies from staging and the store."""
        for place in (self._staging, self._store):
            store.prune(place, self._job.date, int(self._job.settings["KEEP_DAYS"]))

    def upload(self) -> None:
        """Uploads to every index."""
        self._on_every_index(lambda target: target.upload(self._job.files()))

    def check_install(self) -> None:
        """Installs from every index."""
        self._on_every_index(lambda target: target.check_install(self._job))

    def _indexes(self) -> list[index.Index]:
        return index.configured(self._job.settings, self._credentials) if self.to_index else []

    def _staged(self) -> str:
        return f"{self._staging}/{self._job.version}/{git(self._job.root, 'rev-parse', 'HEAD')}"

    def _on_every_index(self, action: Callable[[index.Index], None]) -> None:
        failures = []
        for target in self._indexes():
            try:
                action(target)
            except ReleaseError as error:
                failures.append(f"{target.upload_url}: {error}")
        if failures:
            raise ReleaseError("\n".join([*failures, "Running the same job again uploads only what is missing."]))
