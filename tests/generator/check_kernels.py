"""Run by test_exports.py, in a process of its own."""

import torch

from alterscope_services.core.bundles.manifest import GeneratorSpec
from alterscope_services.generator import kernels, ops
from alterscope_services.generator.network import Generator, use_operations

torch.manual_seed(0)
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
torch.set_grad_enabled(False)
torch.backends.cudnn.allow_tf32 = False

x = torch.randn(2, 3, 35, 31)
operands = x, torch.randn(2, 3, 1, 1), torch.randn(2, 1, 35, 31), torch.randn(3, 1, 1), torch.randn(3, 1, 1)
torch.testing.assert_close(torch.ops.alterscope.bias_activate(*operands), ops.bias_activate(*operands))
for factors in [(1, 1, 1), (2, 1, 2), (1, 2, 1), (2, 2, 2)]:
    torch.testing.assert_close(torch.ops.alterscope.resample(x, *factors), ops.resample(x, *factors))

spec = GeneratorSpec(size=8, labels=2, z_dim=4, w_dim=4, mapping_layers=1, channels=[4, 3])
generator = Generator(spec)
inputs = (
    torch.randn(2, 4),
    torch.eye(2),
    torch.rand(2, 2, 3),
    *(torch.randn(2, 1, n, n) for n in spec.map_sides),
)
plain = generator(*inputs)
torch.testing.assert_close(use_operations(generator, kernels)(*inputs), plain, atol=1e-5, rtol=1e-4)
