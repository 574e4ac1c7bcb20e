"""Models of many families, with random weights: each function answers a model and its loss.

ZOO_SMALL=1 shrinks them to what a CPU can run.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torchvision import models

Case = tuple[nn.Module, Callable[[], torch.Tensor]]
IS_SMALL = bool(os.environ.get("ZOO_SMALL"))
BATCH, TOKENS, PIXELS = (2, 24, 64) if IS_SMALL else (16, 512, 224)
WORDS = 1000 if IS_SMALL else 32000
WIDTH, LAYERS = (64, 1) if IS_SMALL else (768, 6)
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 4 * WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": max(WIDTH // 64, 4),
}


def classifier(name: str) -> Case:
    model = models.get_model(name)
    images, labels = torch.randn(2 * BATCH, 3, PIXELS, PIXELS), torch.randint(1000, (2 * BATCH,))
    return model, lambda: F.cross_entropy(model(images), labels, label_smoothing=0.1)


def segmenter() -> Case:
    model = models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    images, labels = torch.randn(BATCH, 3, PIXELS, PIXELS), torch.randint(21, (BATCH, PIXELS, PIXELS))
    return model, lambda: F.cross_entropy(model(images)["out"], labels)


def pretraining(kind: str, config: Any, **inputs: torch.Tensor) -> Case:
    model = getattr(transformers, kind)(config).train()
    return model, lambda: model(**inputs).loss


def language(kind: str, config: str, is_padded: bool = False, **options: Any) -> Case:
    tokens = torch.randint(3, WORDS, (BATCH, TOKENS))
    inputs = {"input_ids": tokens, "labels": tokens}
    if is_padded:
        inputs["attention_mask"] = (
            torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS, (BATCH, 1))
        ).long()
    return pretraining(kind, getattr(transformers, config)(vocab_size=WORDS, **options), **inputs)


def vision_transformer() -> Case:
    images, labels = torch.randn(2 * BATCH, 3, PIXELS, PIXELS), torch.randint(2, (2 * BATCH,))
    config = transformers.ViTConfig(image_size=PIXELS, **SIZES)
    return pretraining("ViTForImageClassification", config, pixel_values=images, labels=labels)


def speech() -> Case:
    config = transformers.Wav2Vec2Config(layerdrop=0, apply_spec_augment=False, **SIZES)
    sound, labels = torch.randn(BATCH // 2, 160 * TOKENS), torch.randint(1, 32, (BATCH // 2, TOKENS // 8))
    return pretraining("Wav2Vec2ForCTC", config, input_values=sound, labels=labels)


def recurrent(kind: type[nn.RNNBase]) -> Case:
    model = nn.ModuleList([nn.Embedding(WORDS, WIDTH), kind(WIDTH, WIDTH, 2), nn.Linear(WIDTH, WORDS)])
    tokens = torch.randint(WORDS, (TOKENS // 8, 4 * BATCH))
    return model, lambda: F.cross_entropy(
        model[2](model[1](model[0](tokens))[0]).flatten(0, 1), tokens.flatten()
    )


def recommender() -> Case:
    rows = 256 * BATCH
    tables = nn.ModuleList(nn.EmbeddingBag(WORDS, 64, mode=mode) for mode in ("sum", "mean", "max"))
    top = nn.Sequential(nn.Linear(3 * 64, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
    items, offsets, clicks = torch.randint(WORDS, (20 * rows,)), torch.arange(rows) * 20, torch.rand(rows, 1)

    def loss() -> torch.Tensor:
        chances = top(torch.cat([table(items, offsets) for table in tables], 1)).float().sigmoid()
        with torch.autocast(chances.device.type, enabled=False):
            return F.binary_cross_entropy(chances, clicks)

    return nn.ModuleList([tables, top]), loss


def image_translator() -> Case:
    """Reflected borders, instance norm, bicubic resizing and a learnt warp."""

    def block(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        return [nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3, stride), nn.InstanceNorm2d(outputs)]

    model = nn.Sequential(
        *block(3, 64, 2), nn.LeakyReLU(), *block(64, 64), nn.Upsample(scale_factor=2, mode="bicubic")
    ).extend(block(64, 2))
    images = F.interpolate(torch.randn(BATCH, 3, 8, 8), PIXELS, mode="bilinear")
    straight = F.affine_grid(torch.eye(2, 3).expand(BATCH, 2, 3), list(images.shape), align_corners=False)

    def loss() -> torch.Tensor:
        grid = straight + 0.1 * model(images).permute(0, 2, 3, 1)
        return F.l1_loss(F.grid_sample(images, grid, align_corners=False), images)

    return model, loss


CASES: dict[str, Callable[[], Case]] = {
    **{name: partial(classifier, name) for name in ("efficientnet_b0", "convnext_tiny", "swin_t")},
    "deeplabv3": segmenter,
    "vit": vision_transformer,
    "bert": partial(language, "BertForMaskedLM", "BertConfig", True, **SIZES),
    "llama": partial(language, "LlamaForCausalLM", "LlamaConfig", num_key_value_heads=2, **SIZES),
    "mixtral": partial(language, "MixtralForCausalLM", "MixtralConfig", num_key_value_heads=2, **SIZES),
    "t5": partial(
        language,
        "T5ForConditionalGeneration",
        "T5Config",
        num_layers=LAYERS,
        decoder_start_token_id=0,
    ),
    "wav2vec2": speech,
    "lstm": partial(recurrent, nn.LSTM),
    "gru": partial(recurrent, nn.GRU),
    "recommender": recommender,
    "image translator": image_translator,
}
