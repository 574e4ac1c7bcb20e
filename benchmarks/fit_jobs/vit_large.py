import sizes
import torch
import transformers

config = transformers.ViTConfig(
    hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096, num_labels=1000
)
model = transformers.ViTForImageClassification(config).cuda()
batch = {"pixel_values": torch.randn(64, 3, 224, 224), "labels": torch.arange(64)}
sizes.train(model, torch.optim.AdamW(model.parameters()), lambda: batch, autocast=torch.bfloat16)
