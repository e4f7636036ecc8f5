"""TIFF files that hold pictures."""

import io

from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from alterscope.pixels.microscopy import refuse_fluorescence
from alterscope.pixels.samples import on_white
from alterscope.pixels.tiff import JPEG, JPEG_2000, find_planes, open_tiff
from alterscope_services.core.imaging.photographs import upright


class TiffFile:
    def __init__(self, content: bytes) -> None:
        self._content = content
        tiff = open_tiff(io.BytesIO(content))
        if tiff.is_ndpi or tiff.is_scn:
            refuse_fluorescence(tiff)
        self._planes = find_planes(tiff)
        self.frames = len(self._planes)

    def size(self, frame: int) -> tuple[int, int]:
        return self._planes[frame].size

    def read(self, frame: int) -> Image.Image:
        plane = self._planes[frame]
        page = plane.page
        subsampled = page.photometric == PHOTOMETRIC.YCBCR and page.subsampling not in (None, (1, 1))
        if (
            page.photometric == PHOTOMETRIC.CIELAB
            or page.compression == COMPRESSION.OJPEG
            or (subsampled and page.compression not in (*JPEG, *JPEG_2000))
        ):  # tifffile lacks these, and libtiff has them
            image = Image.open(io.BytesIO(self._content), formats=["TIFF"])
            image.seek(page.index)
            return on_white(image)
        plane.check()
        samples = plane.samples()
        return upright(plane.to_rgb(samples, plane.depth(samples)), page.tags.valueof("Orientation", 1))
