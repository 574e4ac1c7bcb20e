"""The sizes of well-known models. Their weights do not change what they allocate, so none is downloaded."""

import torch
import transformers

LLAMA_2_7B = transformers.LlamaConfig(max_position_embeddings=4096)
LLAMA_2_70B = transformers.LlamaConfig(
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
)
TINY_LLAMA = transformers.LlamaConfig(
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=22,
    num_attention_heads=32,
    num_key_value_heads=4,
)


def on_the_gpu(config):
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def train(model, optimizer, next_batch, autocast=None):
    model.train()
    for _ in range(3):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            loss = model(**{name: each.cuda() for name, each in next_batch().items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(loss.item())


def texts(count, length, words=32000, padded=False):
    tokens = torch.randint(3, words, (count, length))
    mask = torch.arange(length) < length - torch.arange(count)[:, None] % 4 * (length // 8) * padded
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)}


def rows_of(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
