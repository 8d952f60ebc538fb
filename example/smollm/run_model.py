"""Runs SmolLM2-135M-Instruct on Kiln's attention and GEMM, on the library's device."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import kiln_attention
import kiln_kernels
from paged_cache import PagedCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECKED_TOKENS = 256


@dataclass(frozen=True)
class Distance:
    """Between a run's logits and the fp32 model's."""

    rms: float
    largest: float

    @classmethod
    def between(cls, logits: Tensor, exact: Tensor) -> "Distance":
        difference = logits.double() - exact.double()
        return cls(float(difference.square().mean().sqrt()), float(difference.abs().max()))

    def within_twice(self, other: "Distance") -> bool:
        return self.rms <= 2 * other.rms and self.largest <= 2 * other.largest


def load(
    name: str,
    attention: str = kiln_attention.NAME,
    dtype: torch.dtype = torch.bfloat16,
    flatmm: bool = False,
) -> Any:
    kiln_attention.register()
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation=attention)
    model = model.to(kiln_kernels.library_info().device_type).requires_grad_(False)
    if flatmm:
        kiln_kernels.pack_linear_layers(model, "bf16")
    return model


def sample_tokens(name: str) -> Tensor:
    text = Path(__file__).with_name("text.txt").read_text().replace("\n", " ")
    tokens: Tensor = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    return tokens[:, :CHECKED_TOKENS].to(kiln_kernels.library_info().device_type)


def generate(name: str, prompts: list[str], new_tokens: int, flatmm: bool = False) -> list[str]:
    """Answers greedily from a paged cache. Each prompt is read alone; then all go on as a batch."""
    if new_tokens < 1:
        raise ValueError(f"--tokens: must be at least 1, not {new_tokens}")
    model, tokenizer = load(name, flatmm=flatmm), AutoTokenizer.from_pretrained(name)
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True).input_ids
    cache = PagedCache(model, [len(tokens) + new_tokens for tokens in inputs])

    def next_tokens(sequences: list[int], tokens: list[list[int]]) -> list[int]:
        logits = cache.feed(sequences, torch.tensor(tokens, device=model.device))
        return logits[:, -1].argmax(-1).tolist()

    answers = [next_tokens([index], [tokens]) for index, tokens in enumerate(inputs)]
    for _ in range(new_tokens - 1):
        going = [i for i, answer in enumerate(answers) if answer[-1] != tokenizer.eos_token_id]
        if not going:
            break
        tokens = next_tokens(going, [answers[index][-1:] for index in going])
        for index, token in zip(going, tokens, strict=True):
            answers[index].append(token)
    return list(tokenizer.batch_decode(answers, skip_special_tokens=True))


def paged_logits(model: Any, tokens: Tensor, step: int) -> Tensor:
    """Feeds one sequence through a paged cache, so many tokens at a time."""
    if step < 1:
        raise ValueError(f"--step: must be at least 1, not {step}")
    cache = PagedCache(model, [tokens.shape[1]])
    return torch.cat([cache.feed([0], part) for part in tokens.split(step, 1)], 1)


def check(name: str, step: int | None = None, flatmm: bool = False) -> bool:
    """Whether Kiln's bf16 logits are within twice PyTorch's own distance from the fp32 model's."""
    tokens = sample_tokens(name)
    exact = load(name, "sdpa", torch.float32)(tokens).logits
    pytorch = Distance.between(load(name, "sdpa")(tokens).logits, exact)
    model = load(name, flatmm=flatmm)
    logits = model(tokens).logits if step is None else paged_logits(model, tokens, step)
    kiln = Distance.between(logits, exact)
    print(f"Distance from the fp32 model's logits, on {tokens.shape[1]} tokens:")
    for label, distance in (("PyTorch", pytorch), ("Kiln", kiln)):
        print(f"  {label:8} bf16: RMS {distance.rms:.4f}, largest {distance.largest:.3f}")
    passed = kiln.within_twice(pytorch)
    print("passed" if passed else "FAILED")
    return passed


def save_qkv(name: str, path: Path, layers: list[int] | None) -> None:
    """Saves what each layer gives Kiln on the sample text, as "<layer>.q", ".k" and ".v"."""
    if path.exists():
        raise FileExistsError(f"{path} exists")
    model = load(name)
    count = model.config.num_hidden_layers
    if not set(layers or ()) <= set(range(count)):
        raise ValueError(f"--layers: the model's are 0 to {count - 1}")
    saved: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
    model(sample_tokens(name), saved_qkv=saved)
    tensors = {
        f"{layer}.{part}": tensor.contiguous().cpu()
        for layer in layers or saved
        for part, tensor in zip("qkv", saved[layer], strict=True)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(save(tensors, metadata={"model": name}))
    print(f"Saved {len(tensors) // 3} layers to {path}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    commands = parser.add_subparsers(dest="command", required=True)
    answer = commands.add_parser("generate", help="answer prompts")
    answer.add_argument("prompt", nargs="+")
    answer.add_argument("--tokens", type=int, default=32, help="the most for each answer")
    judge = commands.add_parser("check", help="compare the logits with the fp32 model's")
    judge.add_argument("--step", type=int, help="feed a paged cache so many tokens at a time")
    for command in (answer, judge):
        command.add_argument("--flatmm", action="store_true", help="replace the linear layers too")
    keep = commands.add_parser("save", help="save the layers' Q, K and V for replay.py")
    keep.add_argument("file", type=Path)
    keep.add_argument("--layers", type=int, nargs="+", help="default: all, at 0.5 MB each")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    passed = True
    try:
        with kiln_kernels.record_choices() as choices:
            if options.command == "generate":
                answers = generate(options.model, options.prompt, options.tokens, options.flatmm)
                print(*answers, sep="\n\n")
            elif options.command == "check":
                passed = check(options.model, options.step, options.flatmm)
            else:
                save_qkv(options.model, options.file, options.layers)
    except (OSError, ValueError, RuntimeError) as error:
        parser.error(str(error))
    for instance, calls in Counter(choice.instance for choice in choices).items():
        print(f"{calls} calls of {instance}", file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
