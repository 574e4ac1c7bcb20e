import sizes
import torch
import transformers

config = transformers.MixtralConfig(
    hidden_size=1024,
    intermediate_size=3584,
    num_hidden_layers=12,
    num_attention_heads=16,
    num_key_value_heads=4,
)
model = sizes.on_the_gpu(config)
sizes.train(model, torch.optim.AdamW(model.parameters(), lr=1e-5), lambda: sizes.texts(8, 1024))
