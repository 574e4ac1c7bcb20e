import sizes
import torch
import transformers

config = transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12, decoder_start_token_id=0)
model = transformers.T5ForConditionalGeneration(config).cuda()
optimizer = transformers.Adafactor(model.parameters(), lr=1e-4, relative_step=False)
sizes.train(
    model, optimizer, lambda: sizes.texts(8, 512, padded=True) | {"labels": torch.randint(99, (8, 128))}
)
