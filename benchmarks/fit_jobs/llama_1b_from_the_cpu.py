import sizes
import torch
import transformers

model = transformers.LlamaForCausalLM(sizes.TINY_LLAMA).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
sizes.train(model, optimizer, lambda: sizes.texts(4, 1024), autocast=torch.bfloat16)
