"""Training a U-Net to remove noise, with an average of its weights, and then sampling from it."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, each), nn.SiLU(), nn.Conv2d(each, width, 3, padding=1))
            for each in (inputs, width)
        )
        self.time, self.skip = nn.Linear(256, width), nn.Conv2d(inputs, width, 1)
        self.attention = nn.MultiheadAttention(width, 8, batch_first=True) if width > 320 else None

    def forward(self, x, time):
        x = self.skip(x) + self.second(self.first(x) + self.time(time)[..., None, None])
        if self.attention is None:
            return x
        rows = x.flatten(2).mT
        return x + self.attention(rows, rows, rows, need_weights=False)[0].mT.reshape(x.shape)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.start, self.end = nn.Conv2d(4, 320, 3, padding=1), nn.Conv2d(320, 4, 3, padding=1)
        self.time = nn.Embedding(1000, 256)
        self.down = nn.ModuleList(Block(*each) for each in ((320, 320), (320, 640), (640, 1280)))
        self.middle = Block(1280, 1280)
        self.up = nn.ModuleList(Block(*each) for each in ((2560, 640), (1280, 320), (640, 320)))

    def forward(self, x, step):
        x, time, skips = self.start(x), self.time(step), []
        for block in self.down:
            skips.append(block(x, time))
            x = F.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.end(x)


model = UNet().cuda()
average = torch.optim.swa_utils.AveragedModel(
    model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn()
)
optimizer, scaler = torch.optim.AdamW(model.parameters(), lr=1e-4), torch.amp.GradScaler(init_scale=1024)
signal = (1 - torch.linspace(1e-4, 0.02, 1000, device="cuda")).cumprod(0)
for _ in range(3):
    images, steps = torch.randn(32, 4, 64, 64).cuda(), torch.randint(1000, (32,), device="cuda")
    noise, kept = torch.randn_like(images), signal[steps, None, None, None]
    with torch.autocast("cuda"):
        loss = F.mse_loss(model(kept.sqrt() * images + (1 - kept).sqrt() * noise, steps), noise)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    average.update_parameters(model)
with torch.no_grad():
    x = torch.randn(16, 4, 64, 64, device="cuda")
    for step in range(999, 0, -200):
        x = x - 0.1 * average.eval()(x, torch.full((16,), step, device="cuda"))
