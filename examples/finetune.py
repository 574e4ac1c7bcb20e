"""Fine-tune a decoder of Llama 2 7B's sizes. `torchport run --dry-run` says whether that fits a card."""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=32)
parser.add_argument("--length", type=int, default=2048)
parser.add_argument("--trained-layers", type=int, default=32, help="the others are frozen")
parser.add_argument("--checkpointing", action="store_true")
options = parser.parse_args()
WIDTH, HEADS, HIDDEN, WORDS = 4096, 32, 11008, 32000


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 2 * HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(self.before_attention(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        gate, up = self.up(self.before_mlp(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(options.layers))
        self.head = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False))

    def forward(self, tokens):
        x = self.words(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if options.checkpointing else layer(x)
        return self.head(x)


def next_loss():
    tokens = torch.randint(WORDS, (1, options.length + 1)).cuda()
    return F.cross_entropy(model(tokens[:, :-1]).float().flatten(0, 1), tokens[0, 1:])


model = Decoder().to("cuda", torch.bfloat16)
model.words.requires_grad_(False)
model.layers[: -options.trained_layers].requires_grad_(False)
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-5)
for step in range(1000):
    loss = next_loss()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")
with torch.no_grad():
    model.eval()
    print(f"validation loss {next_loss().item():.3f}")
torch.save(model.state_dict(), "finetuned.pt")
