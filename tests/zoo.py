"""Models as their owners write them, each in a tiny configuration and with its own transform."""

from collections import namedtuple
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms as T
from torchvision.models.inception import InceptionA, InceptionB
from torchvision.transforms import v2

ZOO = {}
IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
STRETCH = T.Compose([T.Resize((64, 64)), T.ToTensor(), IMAGENET])
TRANSFORMER = {"image_size": 64, "patch_size": 16, "hidden_size": 32, "num_attention_heads": 2}


def softmax(outputs):
    return outputs.softmax(1)


@dataclass
class Owned:
    module: nn.Module
    transform: object
    options: dict = field(default_factory=dict)  # for `wrap`
    finish: object = softmax  # its owner's way from what it returns to the answers

    def answers(self, image):
        image = Image.fromarray(image)
        if hasattr(self.transform, "model_input_names"):
            batch = self.transform(images=image, return_tensors="pt")["pixel_values"]
        else:
            batch = torch.as_tensor(self.transform(image))[None]
        with torch.no_grad():
            return self.finish(self.module.eval()(batch))[0].tolist()


def model(make):
    ZOO[make.__name__] = make
    return make


def build(name):
    """Norms get statistics and gains of their own, as training would give them."""
    torch.manual_seed(0)
    owned = ZOO[name]()
    for norm in owned.module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.1)
            nn.init.uniform_(norm.weight, 0.5, 1.5)
    return owned


def small_resnet(outputs=2, **options):
    return timm.create_model("test_resnet", num_classes=outputs, **options)


@model
def dropout_head():
    resnet = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    resnet.fc = nn.Sequential(nn.Dropout(0.5), nn.Linear(512, 2))
    return Owned(resnet, T.Compose([T.Resize(74), T.CenterCrop(64), T.ToTensor(), IMAGENET]))


class Wrapper(nn.Module):
    """It freezes its backbone, writes into a slice, and returns its features too."""

    def __init__(self):
        super().__init__()
        self.backbone, self.head = small_resnet(0), nn.Linear(97, 3)

    def forward(self, x):
        with torch.no_grad():
            features = self.backbone(x).detach()
        joined = torch.ones(len(x), 97)
        joined[:, :96] = features
        return {"features": features, "scores": self.head(joined)}


@model
def wrapper_class():
    steps = [v2.Resize((72, 72)), v2.CenterCrop(64), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    options = {"classes": ["a", "b", "c"], "task": "multiclass"}
    return Owned(Wrapper(), v2.Compose(steps), options, lambda result: softmax(result["scores"]))


@model
def hugging_face_resnet():
    import transformers

    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32], depths=[1, 1, 1])
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.875)
    return Owned(
        transformers.ResNetForImageClassification(config), processor, {}, lambda r: softmax(r.logits)
    )


class Probe(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(32, 2)

    def forward(self, x):
        return self.head(self.backbone(pixel_values=x).last_hidden_state[:, 0])


def dinov2():
    import transformers

    config = transformers.Dinov2Config(**TRANSFORMER | {"image_size": 96}, num_hidden_layers=3)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 72}, crop_size=64)
    return transformers.Dinov2Model(config), processor


@model
def dinov2_probe():
    backbone, processor = dinov2()
    return Owned(Probe(backbone), processor)


@model
def monai_densenet():
    # MONAI 1.6 imports a TorchScript decorator that torch 2.16 has dropped.
    with mock.patch.object(torch.jit, "interface", lambda kind: kind, create=True):
        from monai.networks.nets import DenseNet

    network = DenseNet(2, 1, 3, init_features=8, growth_rate=4, block_config=(2, 2, 1))
    steps = [T.Grayscale(), T.Resize((64, 64)), T.ToTensor()]
    return Owned(network, T.Compose(steps), {"task": "multilabel"}, torch.sigmoid)


@model
def chest_range():
    """As torchxrayvision's: grey from -1024 to 1024 by way of NumPy, and a sigmoid in the module."""

    def prepare(image):
        return (np.array(image.convert("L").resize((64, 64), Image.BILINEAR), "f") / 255 * 2048 - 1024)[None]

    network = small_resnet(4, in_chans=1)
    network.conv1[0].weight.data /= 1024
    return Owned(nn.Sequential(network, nn.Sigmoid()), prepare, {}, lambda result: result)


@model
def wide_regression():
    steps = [T.Resize((48, 96), T.InterpolationMode.LANCZOS), T.ToTensor(), T.Lambda(lambda x: x.flip(0))]
    options = {"classes": ["age"], "task": "regression"}
    return Owned(small_resnet(1), T.Compose(steps), options, lambda result: result)


def small_vit(arch="vit_small_patch8_224", **options):
    sizes = {"img_size": 64, "embed_dim": 32, "depth": 3, "num_heads": 2, "num_classes": 2}
    return timm.create_model(arch, **sizes | options)


@model
def timm_vit():
    return Owned(small_vit(), timm.data.create_transform(64, crop_pct=0.9, interpolation="bicubic"))


@model
def nest():
    sizes = {"img_size": 64, "embed_dims": (8, 16, 32), "num_heads": (1, 2, 2), "depths": (1, 1, 1)}
    return Owned(timm.models.Nest(**sizes, num_classes=2), STRETCH)


@model
def convnext():
    network = timm.create_model("test_convnext", depths=(1, 1, 1, 1), ls_init_value=0.5, num_classes=2)
    return Owned(network, torchvision.transforms._presets.ImageClassification(crop_size=64, resize_size=70))


Pair = namedtuple("Pair", ["probabilities", "scores"])


class TokensFirst(nn.Module):
    """PyTorch's own encoder in its default layout, with one logit."""

    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 16, 16, 16), nn.Linear(16, 1)
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(16, 2, 32) for _ in range(2)))

    def forward(self, x):
        return self.head(self.layers(self.patches(x).flatten(2).permute(2, 0, 1)).mean(0)).squeeze()


@model
def tokens_first():
    return Owned(TokensFirst(), STRETCH, {}, lambda z: torch.stack([-z, z]).sigmoid()[None])


class Inception(nn.Sequential):
    """One of each kind of Inception v3's pooling, and a result that holds the probabilities too."""

    def __init__(self):
        blocks = [InceptionA(8, 8), InceptionB(232)]
        super().__init__(
            nn.Conv2d(3, 8, 9, 8), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(712, 2)
        )

    def forward(self, x):
        scores = super().forward(x)
        return Pair(scores.softmax(1), scores)


@model
def inception():
    return Owned(Inception(), STRETCH, {}, lambda result: result.probabilities)
