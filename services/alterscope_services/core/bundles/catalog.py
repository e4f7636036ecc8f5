"""The set of bundles that a process serves."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import is_bundle_path
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import MANIFEST

SHIPPED = Path(__file__).with_name("shipped")


class Catalog:
    """The shipped bundles and those in `folders`. One of the latter hides a shipped one of its name.

    A call that names a hash may also get a hidden version, or one from a folder within `store`.
    """

    def __init__(
        self, folders: Iterable[Path] = (), store: Path | None = None, with_shipped: bool = True
    ) -> None:
        self._bundles: dict[str, Bundle] = {}
        self._store = store
        for bundle in map(Bundle.open, folders):
            if self._bundles.setdefault(bundle.name, bundle).hash != bundle.hash:
                raise AlterscopeError(
                    Reason.INVALID_ARGUMENT, f"two bundles are named {bundle.name!r}; rename one folder"
                )
        for manifest in SHIPPED.glob(f"*/{MANIFEST}"):
            if with_shipped and manifest.parent.name not in self._bundles:
                # Most processes use one of these or none, so they don't wait for all to be hashed.
                self._bundles[manifest.parent.name] = Bundle.from_manifest(manifest.parent)
        self._versions = {(bundle.name, bundle.hash): bundle for bundle in self._bundles.values()}

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        """One bundle that is open already, without the shipped ones."""
        catalog = cls(with_shipped=False)
        catalog._bundles[bundle.name] = catalog._versions[bundle.name, bundle.hash] = bundle
        return catalog

    def __iter__(self) -> Iterator[Bundle]:
        return (self._bundles[name] for name in sorted(self._bundles))

    def named(self, name: str) -> Bundle:
        if name not in self._bundles:
            raise AlterscopeError(
                Reason.UNKNOWN_MODEL,
                f"there is no model {name!r}; choose from {', '.join(sorted(self._bundles))}",
            )
        return self._bundles[name]

    def get(self, version: ModelVersion) -> Bundle:
        if not version.hash:
            return self.named(version.name)
        if (version.name, version.hash) not in self._versions:
            self._find_versions(version.name)
        if bundle := self._versions.get((version.name, version.hash)):
            return bundle
        self.named(version.name)
        raise AlterscopeError(
            Reason.BUNDLE_MISMATCH,
            f"this service lacks that version of model {version.name!r}; give each service the same bundles",
        )

    def _find_versions(self, name: str) -> None:
        known = {bundle.folder for bundle in list(self._versions.values())}
        for manifest in [
            *SHIPPED.glob(f"*/{MANIFEST}"),
            *(self._store.rglob(MANIFEST) if self._store else ()),
        ]:
            if manifest.parent.name == name and manifest.parent not in known:
                with contextlib.suppress(AlterscopeError):  # it may be half copied
                    bundle = Bundle.open(manifest.parent)
                    self._versions.setdefault((name, bundle.hash), bundle)


def open_model(name_or_folder: str) -> Bundle:
    """The bundle that a command's argument means: a bundle's folder, or else a shipped bundle's name."""
    if is_bundle_path(name_or_folder):
        return Bundle.open(Path(name_or_folder))
    return Catalog().named(name_or_folder)
