"""The set of bundles that a process serves."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import is_bundle_path
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.manifest import MANIFEST

SHIPPED = Path(__file__).with_name("shipped")


class Catalog:
    """The shipped bundles and those in `folders`. One of the latter hides a shipped one of its name."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self._bundles: dict[str, Bundle] = {}
        for bundle in map(Bundle.open, folders):
            if self._bundles.setdefault(bundle.name, bundle).hash != bundle.hash:
                raise AlterscopeError(
                    Reason.INVALID_ARGUMENT, f"two bundles are named {bundle.name!r}; rename one folder"
                )
        for manifest in SHIPPED.glob(f"*/{MANIFEST}"):
            if manifest.parent.name not in self._bundles:
                self._bundles[manifest.parent.name] = Bundle.open(manifest.parent)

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
        bundle = self.named(version.name)
        if version.hash not in ("", bundle.hash):
            raise AlterscopeError(
                Reason.BUNDLE_MISMATCH,
                f"the services hold different versions of model {bundle.name!r}; give each the same bundle",
            )
        return bundle


def open_model(name_or_folder: str) -> Bundle:
    """The bundle that a command's argument means: a bundle's folder, or else a shipped bundle's name."""
    if is_bundle_path(name_or_folder):
        return Bundle.open(Path(name_or_folder))
    return Catalog().named(name_or_folder)
