"""The call of attend.cpp, from PyTorch."""

import torch

from kiln_kernels import flash_attn_func, library_info

zeros = torch.zeros(1, 2, 1, 32, dtype=torch.float16)
v = zeros + torch.tensor([1, 3]).view(2, 1, 1)
o = flash_attn_func(zeros[:, :1], zeros, v)
print(library_info().path, "gave", o.unique().tolist())
