import sizes
import torch
import transformers

model = sizes.on_the_gpu(transformers.MistralConfig(sliding_window=None)).eval()
prompt = torch.randint(3, 32000, (1, 32000)).cuda()
print(
    model.generate(prompt, attention_mask=torch.ones_like(prompt), min_new_tokens=16, max_new_tokens=16).shape
)
