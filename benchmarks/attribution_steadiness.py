"""How much SCIM and LIME depend on their samples: python benchmarks/attribution_steadiness.py DISC_FOLDER."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
from peers import Peers

import alterscope
from alterscope.files import find_images
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.orchestrator import scim

CONVERGED = {"scim": 1000, "lime": 3072}


def iou(a: np.ndarray, b: np.ndarray) -> float:
    return (a & b).sum() / (a | b).sum() if (a | b).any() else 1.0


def main(folder: Path, converged: int = 8, with_peers: int = 2, tiny: bool = False) -> None:
    """Compare seeds on every disc, a converged SCIM on `converged` of them, and the peers on `with_peers`."""
    bundle, paths, figures = Catalog().named("glaucoma"), find_images(folder), defaultdict(list)
    if tiny:
        paths, converged, with_peers = paths[:1], 0, 0
    peers = Peers(bundle)
    with alterscope.local() as client:
        for rank, index in enumerate(np.random.default_rng(0).permutation(len(paths))):
            image = Example(paths[index], 0, "").pixels(bundle.classifier.preprocessing)

            def explain(method: str, image: np.ndarray = image, **options: int) -> alterscope.Explanation:
                return client.explain(image, "glaucoma", method=method, allow_out_of_domain=True, **options)

            first, cam = explain("scim"), explain("cam").values
            cam_mask = scim.compose(cam, cam, scim.SHAP_THRESHOLD, scim.CAM_THRESHOLD).cam_mask
            figures["SCIM gives a region of under half the picture"].append(0 < first.mask.mean() < 0.5)
            figures["its share of the picture"].append(first.mask.mean())
            figures["its size over the CAM mask's"].append(first.mask.sum() / max(1, cam_mask.sum()))
            figures["its IoU across seeds"].append(iou(first.mask, explain("scim", seed=1).mask))
            if rank < converged:
                exact = explain("scim", samples=CONVERGED["scim"], seed=2).mask
                figures["its IoU with a converged run"].append(iou(first.mask, exact))
            if rank < with_peers:
                target = bundle.class_index(first.target)
                shaps = (peers.shap(image, target, 200, seed) for seed in (0, 1))
                masks = [scim.compose(s, cam, scim.SHAP_THRESHOLD, scim.CAM_THRESHOLD).mask for s in shaps]
                figures["IoU across seeds with the shap package"].append(iou(*masks))
                exact = explain("lime", samples=CONVERGED["lime"], seed=2).values
                for name, values in {
                    "ours": explain("lime").values,
                    "lime": peers.lime(image, target),
                }.items():
                    error = np.linalg.norm(values - exact) / np.linalg.norm(exact)
                    figures[f"LIME's relative error from a converged run: {name}"].append(error)
    for name, values in figures.items():
        print(f"| {name} | {np.mean(values):.3f} | {len(values)} |")


if __name__ == "__main__":
    typer.run(main)
