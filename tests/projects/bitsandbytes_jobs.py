"""bitsandbytes, and QLoRA with peft and transformers, as their users call them."""

import bitsandbytes as bnb
import pytest
import torch
import torch.nn.functional as F

DEVICE = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"


def error_of(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("kind", "dtype", "rows"), [("nf4", torch.bfloat16, 1), ("fp4", torch.float, 5)])
def test_4_bit_layers(kind, dtype, rows):
    layer = bnb.nn.Linear4bit(128, 64, quant_type=kind, compute_dtype=dtype)
    weight, bias = layer.weight.data.to(DEVICE, dtype), layer.bias.data.to(DEVICE, dtype)
    x = torch.randn(rows, 128, device=DEVICE, dtype=dtype)
    assert error_of(layer.to(DEVICE)(x), F.linear(x, weight, bias)) < 0.2
    state, out = layer.weight.quant_state, torch.empty(64, 128, device=DEVICE)
    assert error_of(bnb.functional.dequantize_4bit(layer.weight.data, state, out=out), weight) < 0.2
    product = bnb.functional.gemv_4bit(x[:1], layer.weight.data.t(), state=state)
    assert error_of(product, x[:1].float() @ out.T) < 0.02


def test_8_bit_layers_with_outliers():
    layer = bnb.nn.Linear8bitLt(128, 64, bias=False, has_fp16_weights=False, threshold=6.0)
    weight, x = layer.weight.data.to(DEVICE).half(), torch.randn(32, 128, device=DEVICE).half()
    x[:, 3] = 9
    result = layer.to(DEVICE)(x.requires_grad_())
    result.sum().backward()
    assert error_of(result, x @ weight.T) < 0.02 and error_of(x.grad, weight.sum(0).expand_as(x)) < 0.02


@pytest.mark.parametrize("name", ["AdamW8bit", "PagedAdamW8bit", "PagedAdamW32bit"])
def test_optimizers(name):
    start = torch.randn(400, 300, device=DEVICE)
    ours, torchs = (start.clone().requires_grad_() for _ in range(2))
    optimizers = getattr(bnb.optim, name)([ours], lr=0.01), torch.optim.AdamW([torchs], lr=0.01)
    for _ in range(3):
        ours.grad = torch.randn_like(ours)
        torchs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert error_of(ours - start, torchs - start) < 0.05


def test_qlora_trains(tmp_path):
    import peft
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).save_pretrained(tmp_path)
    in_4_bits = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=in_4_bits, device_map={"": DEVICE}
    )
    assert isinstance(model.model.layers[0].mlp.up_proj, bnb.nn.Linear4bit)
    model = peft.get_peft_model(
        peft.prepare_model_for_kbit_training(model), peft.LoraConfig(target_modules="all-linear")
    )
    optimizer = bnb.optim.PagedAdamW8bit(
        [p for p in model.parameters() if p.requires_grad], lr=0.01, min_8bit_size=256
    )
    tokens, losses = torch.randint(50, (2, 16), device=DEVICE), []
    for _ in range(12):
        loss = model.train()(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.85 * losses[0], losses
