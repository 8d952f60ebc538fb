"""Whatever is passed for any argument, the call takes it or refuses it by an argument's name."""

import inspect

import numpy as np
import torch

import kiln_kernels as kiln


def junk(device):
    tensors = torch.ones(3, 3, dtype=torch.bool), torch.ones(0), torch.ones(5, dtype=torch.float64)
    plain = "x", object(), [1, 2, 3], float("nan"), 10**400, 1j, torch.int8, np.ones(3)
    return *plain, *(x.to(device) for x in tensors), torch.ones(3, device="meta")


def valid_calls(randn, device):
    def integers(*values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    q, x, starts = randn(1, 2, 2, 32), randn(2, 32), integers(0, 2)
    packed, experts = (kiln.pack_weight(w, "bf16") for w in (randn(32, 32), randn(2, 32, 32)))
    return {
        "flash_attn_func": (q, q, q),
        "flash_attn_varlen_func": (q[0], q[0], q[0], starts, starts, 2, 2),
        "flash_attn_with_kvcache": (q, q, q),
        "merge_attention_states": (q[None], randn(1, 1, 2, 2).float()),
        "flatmm": (x, packed),
        "grouped_flatmm": (x, experts, integers(1, 2)),
        "fused_moe": (x, experts, experts, integers(0, 1)[:, None], randn(2, 1)),
        "quantize": (x, "fp8"),
        "pack_weight": (x, "fp8"),
        "PackedLinear": (torch.nn.Linear(32, 32), "bf16"),
        "pack_linear_layers": (torch.nn.Sequential(), "bf16"),
    }


def refusal(function, arguments):
    try:
        function(**arguments)
    except (TypeError, ValueError, NotImplementedError) as error:
        return str(error)
    return None


def test_every_refusal_names_an_argument(randn, device):
    for name, given in valid_calls(randn, device).items():
        function = getattr(kiln, name)
        names = list(inspect.signature(function).parameters)
        valid = dict(zip(names, given, strict=False))
        assert refusal(function, valid) is None
        for argument in names:
            texts = [refusal(function, valid | {argument: value}) for value in junk(device)]
            named = {text.partition(":")[0] for text in texts if text is not None}
            assert named, (name, argument)
            assert named <= set(names), (name, argument)
