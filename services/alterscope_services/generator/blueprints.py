"""The generator's networks."""

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.network import Blueprint, Network

MAPPING = Blueprint("mapping", f"{__package__}.network:build_mapping", "generator", exported=True)
SYNTHESIS = Blueprint(
    "synthesis",
    f"{__package__}.network:build_synthesis",
    "generator",
    exported=True,
    plugins=f"{__package__}.tensorrt_plugins",
)
PRIOR = Blueprint("prior", f"{__package__}.prior:build_prior", "prior", exported=True)


def generator_networks(bundle: Bundle) -> list[Network]:
    """Those that the bundle has."""
    parts = {
        MAPPING: bundle.manifest.generator,
        SYNTHESIS: bundle.manifest.generator,
        PRIOR: bundle.manifest.prior,
    }
    return [Network(bundle, blueprint) for blueprint, part in parts.items() if part]
