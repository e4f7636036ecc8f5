"""The manifest of a bundle: what it holds and how its networks are built. docs/bundles.md has the format."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

MANIFEST = "manifest.json"
CARD = "README.md"
ROC = "roc.png"  # the card's picture
AUDIT = "audit.json"
PROGRAM = "classifier.json"  # the operators of a classifier that no library builds
FORMAT_VERSION = 2  # every field that format 1 lacks has a default, so that format opens as it is
LUMA = (0.299, 0.587, 0.114)  # red's, green's and blue's shares of grey in ITU-R BT.601, and so in Pillow

Task = Literal["multiclass", "multilabel", "regression"]
# Pillow's filters, and "linear": bilinear with no antialiasing, as in OpenCV and TensorFlow.
Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming", "linear"]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Preprocessing(Spec):
    """How a picture becomes the classifier's input."""

    size: PositiveInt = 224  # the height, and the width unless that is given
    width: PositiveInt | None = None
    # None stretches the whole picture to the input. A number takes the centre, whose side is that
    # share of the shorter edge, as `Resize(size / crop)` and `CenterCrop(size)` do.
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    stretch: bool = False  # `crop` is a share of each edge, as after `Resize((size / crop, size / crop))`
    floors: bool = False  # a crop's odd margin is rounded down, as by Hugging Face, and not to even
    # A transform that fixes no shape would give the network another for an image of other "proportions", or
    # with no resizing, of another "size". Such an image is refused.
    accepts: Literal["any", "proportions", "size"] = "any"
    interpolation: Interpolation = "bilinear"
    grey: bool = False  # colours are dropped first
    grey_shares: tuple[float, float, float] = LUMA
    channels: Literal[1, 3] = 3  # a single channel is grey, under the first `mean` and `std`
    bgr: bool = False  # the network, `mean` and `std` have blue first
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.width or self.size

    @property
    def drops_colour(self) -> bool:
        return self.grey or self.channels == 1


class Calibration(Spec):
    """The logits are divided by the temperature, and then each class's offset is added."""

    temperature: PositiveFloat
    offsets: tuple[float, ...]


class ClassifierSpec(Spec):
    library: Literal["timm", "torchvision", "program", "onnx"] = "timm"
    arch: str = Field(pattern=r"^\w+$")  # the library's name for it; never a path or a hub address
    task: Task = "multiclass"
    calibration: Calibration | None = None
    one_logit: bool = False  # it has one output, which is positive for the second class
    preprocessing: Preprocessing
    locator: Literal["optic-disc"] | None = None
    microns_per_pixel: PositiveFloat | None = None  # of its input; a slide is read at this scale
    inner_layer: str = ""  # for SCIM's SHAP and the domain check; an ONNX file has no layers
    last_layer: str = ""  # for CAM
    last_norm: str = ""  # for Grad-CAM's variants, where a norm of each token follows `last_layer`
    # For each class, where typical confidence begins: the lower quartile of real images' log-odds.
    typical_log_odds: list[float] = []

    @property
    def has_gradients(self) -> bool:
        """An ONNX file that couldn't be turned into a program only runs forward, and has no layers."""
        return self.library != "onnx"

    @property
    def file(self) -> str:
        return "classifier.onnx" if self.library == "onnx" else "classifier.safetensors"


class GeneratorSpec(Spec):
    size: PositiveInt
    labels: int = Field(ge=0)  # 0 for an unconditional generator
    classes: list[str] | None = None  # what its labels draw, where those aren't the bundle's classes
    close_ups: bool = False  # it draws each label at a second, higher magnification too
    z_dim: PositiveInt
    w_dim: PositiveInt
    mapping_layers: PositiveInt
    channels: list[PositiveInt] = Field(min_length=1)  # of each block, coarse to fine
    constant_channels: PositiveInt | None = None  # default: the first block's
    constant_size: PositiveInt = 1
    residual_layers: int = Field(default=0, ge=0)  # further styled convolutions in the first block
    clamp: PositiveFloat | None = None

    @property
    def conditions(self) -> int:
        """What its networks may be asked for: each label, and then each label's close-up."""
        return self.labels * (2 if self.close_ups else 1)

    @property
    def stride(self) -> int:
        """Output pixels along one cell of the first block."""
        return int(2 ** (len(self.channels) - 1))

    @property
    def map_strides(self) -> list[int]:
        """For each noise map, which is one for each styled convolution, the pixels along one of its cells."""
        finer = [self.stride >> block for block in range(1, len(self.channels)) for _ in range(2)]
        return [self.stride] * (1 + self.residual_layers) + finer

    @property
    def map_sides(self) -> list[int]:
        return [self.size // stride for stride in self.map_strides]

    @property
    def style_layers(self) -> int:
        return len(self.map_strides) + 1


class EncoderSpec(Spec):
    channels: list[PositiveInt]  # at each halving of the image
    coarse_maps: PositiveInt  # the first maps hold the layout, and stay in an edit; the rest hold detail
    detail_noise: float = Field(ge=0)  # the deviation of the noise that stands in for dropped detail


class PriorSpec(Spec):
    channels: PositiveInt
    blocks: PositiveInt
    rearranges: bool = True  # an edit may move structures, as it may in tissue but not in an organ
    shades: bool = False  # an edit gets its target's brightness and contrast, as fat is paler than tumour


class Manifest(Spec):
    format_version: Literal[1, 2] = 2
    classes: list[str]
    classifier: ClassifierSpec | None = None
    generator: GeneratorSpec | None = None
    encoder: EncoderSpec | None = None
    prior: PriorSpec | None = None
    files: dict[Annotated[str, Field(pattern=r"^\w+\.\w+$")], str] = {}  # name -> SHA-256

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if not (self.classifier or self.generator):
            raise ValueError("a bundle needs a classifier or a generator")
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("two classes have the same name")
        if self.classifier:
            self._check_classifier(self.classifier)
        if (self.encoder and not self.generator) or (self.prior and not self.encoder):
            raise ValueError("an encoder needs a generator, and a prior needs an encoder")
        if (
            self.generator
            and self.classifier
            and {self.generator.size} != set(self.classifier.preprocessing.shape)
        ):
            raise ValueError("the generator and the classifier differ in size")
        return self

    def _check_classifier(self, spec: ClassifierSpec) -> None:
        fewest = 2 if spec.task == "multiclass" else 1
        if not fewest <= len(self.classes) == len(spec.typical_log_odds):
            raise ValueError(f"a classifier needs {fewest} or more classes, and typical_log_odds for each")
        if spec.calibration and len(spec.calibration.offsets) != len(self.classes):
            raise ValueError("a calibration needs an offset for each class")
