import peft
import sizes
import torch

model = peft.get_peft_model(sizes.on_the_gpu(sizes.LLAMA_2_7B), peft.LoraConfig(r=16, lora_dropout=0.05))
trained = [each for each in model.parameters() if each.requires_grad]
sizes.train(model, torch.optim.AdamW(trained, lr=1e-4), lambda: sizes.texts(4, 1024, padded=True))
