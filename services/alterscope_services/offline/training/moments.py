"""Pulling the mean features of each label's edits towards those of its real images.

After dos Santos et al. (2019), "Learning Implicit Generative Models by Matching Perceptual Features". A patch
discriminator is content once each patch could be real, though the generator draws only the easiest of them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEMORY = 8  # batches' worth of a label's images that a running mean spans


class MomentMatching(nn.Module):
    real: Tensor  # [labels, D]
    drawn: Tensor  # [labels, D]
    variance: Tensor  # [D], among real images

    def __init__(self, labels: int, examples: list[Tensor]) -> None:
        """`examples` are the features of some real images."""
        super().__init__()
        described = _describe(examples)
        self.register_buffer("real", described.mean(0).repeat(labels, 1))
        self.register_buffer("drawn", self.real.clone())
        self.register_buffer("variance", described.var(0) + 0.1 * described.var(0).mean() + 1e-6)

    def forward(self, real: list[Tensor], real_labels: Tensor, drawn: list[Tensor], labels: Tensor) -> Tensor:
        """The squared distance between the running means, with its gradient taken through this batch."""
        described = _describe(drawn)
        memory = MEMORY * len(real_labels)
        _follow(self.real, _describe(real), real_labels, memory)
        _follow(self.drawn, described.detach(), labels, memory)
        apart = (self.drawn - self.real)[labels] + described - described.detach()
        return (apart.square() / self.variance).mean()


def _describe(levels: list[Tensor]) -> Tensor:
    """Each channel's mean and deviation over an image, as [N, D]."""
    planes = [level.float().flatten(2) for level in levels]
    return torch.cat(
        [part for p in planes for part in (p.mean(2), (p.var(2, correction=0) + 1e-3).sqrt())], 1
    )


def _follow(means: Tensor, described: Tensor, labels: Tensor, memory: int) -> None:
    members = F.one_hot(labels, len(means)).float().T  # [labels, N]
    sums = (members[:, :, None] * described).sum(1)  # a product of matrices would be in 16 bits
    means += (sums - members.sum(1, keepdim=True) * means) / (memory + len(labels))
