"""Faster linear layers for the CPU, where a small matrix product is limited by memory traffic."""

import warnings

import torch

_HALF_STEP = 2.0**-25  # the rounding error of float16's smallest numbers


class PackedLinear(torch.nn.Module):
    """float32 arithmetic on weights that are stored in 16 bits, as the checkpoint has them."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight, linear.bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self.packed)


def pack_linear_layers(model: torch.nn.Module) -> bool:
    """Pack each float32 layer that loses nothing by it. False if this torch cannot."""
    if not _can_pack():
        return False
    for parent in [module for module in model.modules() if any(module.children())]:
        for name, layer in list(parent.named_children()):
            if type(layer) is torch.nn.Linear and _fits_16_bits(layer.weight):
                setattr(parent, name, PackedLinear(layer))
    return True


def _fits_16_bits(weight: torch.Tensor) -> bool:
    return bool((weight.half().float() - weight).abs().max() <= _HALF_STEP)


def _can_pack() -> bool:
    """The kernel is FBGEMM's, which only x86 builds of torch carry."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            PackedLinear(torch.nn.Linear(1, 1))(torch.zeros(1, 1))
    except (AttributeError, RuntimeError):
        return False
    return True
