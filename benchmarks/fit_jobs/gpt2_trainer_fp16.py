import tempfile

import sizes
import transformers

model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=1024, n_layer=24, n_head=16))
options = transformers.TrainingArguments(
    tempfile.mkdtemp(),
    fp16=True,
    max_steps=4,
    eval_strategy="steps",
    eval_steps=2,
    prediction_loss_only=True,
    save_strategy="no",
)
rows = sizes.rows_of(sizes.texts(32, 1024, padded=True))
transformers.Trainer(model, options, train_dataset=rows, eval_dataset=rows[:8]).train()
