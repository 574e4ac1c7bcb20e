import lightning
import sizes
import torch
import transformers


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        large = {
            "hidden_size": 1024,
            "num_hidden_layers": 24,
            "num_attention_heads": 16,
            "intermediate_size": 4096,
        }
        self.bert = transformers.BertForSequenceClassification(transformers.BertConfig(**large))

    def training_step(self, batch):
        return self.bert(**batch).loss

    def validation_step(self, batch):
        self.log("loss", self.bert(**batch).loss)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-5)


rows = sizes.rows_of(sizes.texts(96, 512, 30000, padded=True) | {"labels": torch.arange(96) % 2})
loader = torch.utils.data.DataLoader(rows, batch_size=32)
trainer = lightning.Trainer(
    devices=1, precision="bf16-mixed", max_epochs=1, logger=False, enable_checkpointing=False
)
trainer.fit(Classifier(), loader, loader)
