"""Runs the ways of example/smollm on one small layer with its heads, for a test to record."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import run_model

if __name__ == "__main__":
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    LlamaForCausalLM(config).save_pretrained(sys.argv[1])
    model = run_model.load(sys.argv[1], flatmm=True)
    tokens = torch.arange(4)[None]
    model(tokens)
    run_model.paged_logits(model, tokens, 3)
