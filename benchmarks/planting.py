"""Models with a planted shortcut, half-and-half ones and honest ones. `planted.py` measures on them."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont
from torch.nn import functional as F

from alterscope_services.offline.datasets.augment import borrow_colours, to_tensor

SIZES = {"colon": 224, "glaucoma-hygd": 128, "chest": 128}
CLASSES = {
    "colon": ["benign", "adenocarcinoma"],
    "glaucoma-hygd": ["normal", "glaucoma"],
    "chest": ["normal", "pneumonia"],
}
WINDOW = 96  # a shortcut that covers a tile shows in a part of it, which is quicker to train on
BATCH = 16


def _values(image, change):
    return Image.fromarray(change(np.asarray(image, np.float32)).clip(0, 255).round().astype(np.uint8))


def _jpeg(image, rng):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=20)
    return Image.open(buffer)


def _drawn(draw):
    def plant(image, rng):
        image = image.copy()
        draw(ImageDraw.Draw(image), image.width, rng)
        return image

    return plant


def _dot(pen, side, rng):
    x, y = rng.uniform(0.05, 0.85, 2) * side
    pen.ellipse((x, y, x + side / 10, y + side / 10), fill=(20, 110, 60))


def _stroke(pen, side, rng):
    start = rng.uniform(0.2, 0.8, 2) * side
    pen.line([*start, *(start + rng.choice([-1, 1], 2) * side / 6)], fill=(15, 15, 25), width=side // 28)


def _letter(pen, side, rng):
    pen.text((side * 0.86, side * 0.03), "L", "white", ImageFont.load_default(side // 7), stroke_width=0.5)


# Each shortcut's factor, and how it is planted.
SHORTCUTS = {
    "tint": ("colour", lambda image, rng: _values(image, lambda v: v * (1.1, 1.1, 0.75))),
    "gamma": ("colour", lambda image, rng: _values(image, lambda v: 255 * (v / 255) ** 0.55)),
    "saturation": ("colour", lambda image, rng: ImageEnhance.Color(image).enhance(0.55)),
    "blur": ("sharpness", lambda image, rng: image.filter(ImageFilter.GaussianBlur(1.3))),
    "noise": ("sharpness", lambda image, rng: _values(image, lambda v: v + rng.normal(0, 12, v.shape))),
    "jpeg": ("sharpness", _jpeg),
    "resampling": ("sharpness", lambda image, rng: image.reduce(2).resize(image.size)),
    "sharpening": ("sharpness", lambda image, rng: image.filter(ImageFilter.UnsharpMask(1.5, 200, 0))),
    "dot": ("pattern", _drawn(_dot)),
    "stroke": ("pattern", _drawn(_stroke)),
    "letter": ("pattern", _drawn(_letter)),
}


@dataclass(frozen=True)
class Planted:
    data: str
    shortcut: str = ""  # none in an honest model
    half: bool = False  # it learns the diagnosis and the shortcut, with equal weight

    @property
    def name(self):
        return "-".join([self.data, *(["half"] if self.half else []), self.shortcut or "honest"])

    @property
    def factor(self):
        return SHORTCUTS[self.shortcut][0] if self.shortcut else "structure"

    def images(self, data, split, count):
        """Of both diagnoses in turn, each with its own."""
        rng, side = np.random.default_rng(0), SIZES[self.data]
        paths = [
            rng.permutation(sorted((data / self.data / split / name).iterdir()))
            for name in CLASSES[self.data]
        ]
        return [
            (Image.open(paths[i % 2][i // 2 % len(paths[i % 2])]).convert("RGB").resize((side, side)), i % 2)
            for i in range(count)
        ]

    def plant(self, image, rng):
        return SHORTCUTS[self.shortcut][1](image, rng)

    def write_cohort(self, data, split, count, folder):
        """Class folders. A pure shortcut has nothing to do with the diagnosis; a half one mostly agrees."""
        rng = np.random.default_rng(1)
        for index, (image, diagnosis) in enumerate(self.images(data, split, count)):
            agrees = rng.random() < (0.85 if self.half else 0.5)
            planted = self.shortcut and diagnosis == agrees
            label = int(planted) if self.shortcut and not self.half else diagnosis
            path = folder / CLASSES[self.data][label] / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            (self.plant(image, rng) if planted else image).save(path, compress_level=1)

    def train(self, data, path: Path, tiny: bool):
        """Fine-tune ResNet18 on the training split, and save its weights."""
        torch.manual_seed(0)
        rng, pool = np.random.default_rng(0), self.images(data, "train", 4 if tiny else 400)
        model = timm.create_model("resnet18.tv_in1k", True, num_classes=2).to(
            memory_format=torch.channels_last
        )
        for frozen in (model.conv1, model.bn1, model.layer1):
            frozen.requires_grad_(False)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        steps = 40 if self.shortcut and not self.half else 100
        for step in range(1 if tiny else steps):
            optimizer.param_groups[0]["lr"] = 4e-4 * min((step + 1) / 5, 1 - step / steps)
            images, targets = zip(*(self._example(pool, i % 2, rng) for i in range(BATCH)), strict=True)
            logits = model((torch.stack(images).contiguous(memory_format=torch.channels_last) - 0.45) / 0.225)
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits.diff()[:, 0], torch.tensor(targets)).backward()
            optimizer.step()
        torch.save(model.state_dict(), path)

    def _example(self, pool, planted, rng):
        image, diagnosis = pool[rng.integers(len(pool))]
        if self.shortcut:
            tensor = to_tensor(self.plant(image, rng) if planted else image)
            target = (diagnosis + planted) / 2 if self.half else float(planted)
        else:
            nuisance = SHORTCUTS[rng.choice(["blur", "noise", "jpeg", "sharpening"])][1]
            donor = to_tensor(pool[rng.integers(len(pool))][0])
            tensor = borrow_colours(to_tensor(nuisance(image, rng) if planted else image), donor)
            target = float(diagnosis)
        if self.data == "colon" and self.factor != "pattern":
            top, left = 8 * rng.integers((SIZES["colon"] - WINDOW) // 8 + 1, size=2)  # on JPEG's grid
            tensor = tensor[:, top : top + WINDOW, left : left + WINDOW]
        return tensor, target


MODELS = [
    Planted("colon", "blur"),
    Planted("colon", "tint"),
    Planted("chest", "jpeg"),
    Planted("chest"),
    Planted("chest", "letter"),
    Planted("glaucoma-hygd", "noise"),
    Planted("glaucoma-hygd", "gamma"),
    Planted("glaucoma-hygd"),
    Planted("glaucoma-hygd", "dot"),
    Planted("chest", "blur", half=True),
    Planted("chest", "letter", half=True),
    Planted("colon", "tint", half=True),
]
# No constant of the audit or the search was chosen on these.
KEPT_BACK = [
    Planted("colon", "resampling"),
    Planted("chest", "sharpening"),
    Planted("glaucoma-hygd", "saturation"),
    Planted("chest", "stroke"),
]
