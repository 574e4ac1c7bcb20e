import sizes

model = sizes.on_the_gpu(sizes.LLAMA_2_7B).eval()
batch = sizes.texts(8, 2048, padded=True)
prompts, mask = (batch[name].flip(1).cuda() for name in ("input_ids", "attention_mask"))
texts = model.generate(
    prompts, attention_mask=mask, do_sample=True, top_p=0.9, max_new_tokens=16, pad_token_id=0
)
print(texts.shape)
