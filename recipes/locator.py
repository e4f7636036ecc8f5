"""Learns the optic disc locator's filters: python recipes/locator.py DATA OUTPUT. Run it again to resume.

`discs.csv` is model-labelled. Its circles, on the training photographs of HYGD, come from the rule-based
locator of Alterscope 0.1.0, without those at the field's rim, and with the radii drawn towards their median.
"""

import sys
from pathlib import Path

from alterscope.tables import read_table
from alterscope_services.core.imaging.optic_disc import Disc
from alterscope_services.offline.training.locator import fit_locator

STEPS = 1500

data, output = map(Path, sys.argv[1:])
discs = {
    data / "glaucoma-hygd" / row["file"]: Disc(float(row["x"]), float(row["y"]), float(row["radius"]))
    for row in read_table(Path(__file__).with_name("discs.csv"), "file", "x", "y", "radius")
}
output.write_bytes(fit_locator(discs, STEPS, Path("locator.training")))
