import sizes
import torch

model = sizes.on_the_gpu(sizes.LLAMA_2_7B)
model.gradient_checkpointing_enable()
sizes.train(model, torch.optim.AdamW(model.parameters(), lr=1e-5), lambda: sizes.texts(2, 2048))
