import sizes
import torch

model = sizes.on_the_gpu(sizes.LLAMA_2_7B)
sizes.train(model, torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True), lambda: sizes.texts(1, 2048))
