"""Training with Lightning, whose source release has no tests. `make projects` runs this."""

import subprocess
import sys

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, StochasticWeightAveraging
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
        self.accuracy = MulticlassAccuracy(2)

    def training_step(self, batch):
        assert batch[0].is_cuda
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.accuracy(self.net(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.05)


def batches():
    x = torch.randn(128, 8, generator=torch.Generator().manual_seed(0))
    return DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), batch_size=16, pin_memory=True)


def fit(folder, resume=None, devices=1, max_epochs=3, **options):
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="gpu",
        devices=devices,
        max_epochs=max_epochs,
        default_root_dir=folder,
        enable_progress_bar=False,
        **options,
    )
    trainer.fit(Classifier(), batches(), batches(), ckpt_path=resume)
    assert trainer.callback_metrics["accuracy"] > 0.8


def fit_with_fabric(strategy):
    fabric = lightning.Fabric(accelerator="cuda", devices=2, strategy=strategy)
    fabric.launch()
    fabric.seed_everything(0)
    net = Classifier().net
    net, optimizer = fabric.setup(net, torch.optim.SGD(net.parameters(), 0.2))
    losses = []
    for x, y in fabric.setup_dataloaders(batches()):
        optimizer.zero_grad()
        fabric.backward(loss := nn.functional.cross_entropy(net(x), y))
        optimizer.step()
        losses.append(fabric.all_reduce(loss.detach()).item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed", "bf16-true", "64-true"])
def test_precision(precision, tmp_path):
    fit(tmp_path, precision=precision, gradient_clip_val=1.0, accumulate_grad_batches=2)


def test_checkpoint_and_averaging(tmp_path):
    fit(tmp_path, callbacks=[saver := ModelCheckpoint(monitor="accuracy", mode="max", save_last=True)])
    fit(tmp_path, resume=saver.last_model_path, max_epochs=5)
    fit(tmp_path, callbacks=[StochasticWeightAveraging(0.01)], max_epochs=5)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "fsdp", "fabric ddp"])
def test_two_gpus(strategy, tmp_path):
    subprocess.run([sys.executable, __file__, strategy, tmp_path], check=True)


if __name__ == "__main__":
    if sys.argv[1].startswith("fabric"):
        fit_with_fabric(sys.argv[1].split()[1])
    else:
        fit(sys.argv[2], devices=2, strategy=sys.argv[1], sync_batchnorm=sys.argv[1] == "ddp")
