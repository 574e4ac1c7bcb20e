import sizes
import torch
import transformers

model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
sizes.train(
    model, optimizer, lambda: {"pixel_values": torch.randn(128, 3, 224, 224), "labels": torch.arange(128)}
)
