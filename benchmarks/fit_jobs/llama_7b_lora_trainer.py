import tempfile

import peft
import sizes
import transformers

lora = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
model = peft.get_peft_model(sizes.on_the_gpu(sizes.LLAMA_2_7B), lora)
options = transformers.TrainingArguments(
    tempfile.mkdtemp(),
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    gradient_checkpointing=True,
    bf16=True,
    max_steps=3,
    save_strategy="no",
)
transformers.Trainer(model, options, train_dataset=sizes.rows_of(sizes.texts(24, 2048))).train()
