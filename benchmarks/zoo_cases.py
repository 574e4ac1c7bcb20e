"""The jobs of zoo.py, with random weights and inputs: each function answers a model and its loss.

A model in training mode is trained on that loss, with AdamW under bf16 autocast. One in eval mode only
computes it. ZOO_SMALL=1 shrinks the jobs to what a CPU can run.
"""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from naming import DEVICE
from torch import nn
from torchvision import models

Case = tuple[nn.Module, Callable[[], torch.Tensor]]
IS_SMALL = bool(os.environ.get("ZOO_SMALL"))
BATCH, TOKENS, PIXELS = (2, 24, 64) if IS_SMALL else (16, 512, 224)
LONG_TEXTS = (2, 48) if IS_SMALL else (4, 2048)
NODES, NEIGHBOURS = (256, 4) if IS_SMALL else (100_000, 16)
WORDS = 1000 if IS_SMALL else 32000
WIDTH, LAYERS = (64, 1) if IS_SMALL else (768, 6)
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 4 * WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": max(WIDTH // 64, 4),
}


def in_float32(loss: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    return torch.autocast(DEVICE, enabled=False)(loss)


def classifier(name: str, **options: Any) -> Case:
    model = models.get_model(name, **options)
    images, labels = torch.randn(2 * BATCH, 3, PIXELS, PIXELS), torch.randint(1000, (2 * BATCH,))
    return model, lambda: F.cross_entropy(model(images), labels, label_smoothing=0.1)


def segmenter() -> Case:
    model = models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    images, labels = torch.randn(BATCH, 3, PIXELS, PIXELS), torch.randint(21, (BATCH, PIXELS, PIXELS))
    return model, lambda: F.cross_entropy(model(images)["out"], labels)


def pretraining(kind: str, config: Any, **inputs: torch.Tensor) -> Case:
    model = getattr(transformers, kind)(config).train()
    return model, lambda: model(**inputs).loss


def language(
    kind: str, config: str, is_padded: bool = False, shape: tuple[int, int] = (BATCH, TOKENS), **options: Any
) -> Case:
    batch, length = shape
    tokens = torch.randint(3, WORDS, shape)
    inputs = {"input_ids": tokens, "labels": tokens}
    if is_padded:
        inputs["attention_mask"] = (
            torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
        ).long()
    return pretraining(kind, getattr(transformers, config)(vocab_size=WORDS, **options), **inputs)


def ragged_texts() -> Case:
    """A decoder whose every batch has another length."""
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=2, **SIZES)
    model, tokens = transformers.LlamaForCausalLM(config).train(), torch.randint(3, WORDS, (BATCH, TOKENS))
    lengths = itertools.cycle((torch.randperm(TOKENS // 2, device="cpu") + TOKENS // 4).tolist())

    def loss() -> torch.Tensor:
        texts = tokens[:, : next(lengths)].contiguous()
        return model(texts, labels=texts).loss

    return model, loss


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


def generation() -> Case:
    """A step reads four prompts, and adds 16 tokens to each. It answers the mean of the chosen logits."""
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=2, **SIZES)
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    prompts = torch.randint(3, WORDS, (4, TOKENS // 4))

    def generate() -> torch.Tensor:
        tokens, past, chosen = prompts, None, []
        for _ in range(16):
            output = model(tokens, past_key_values=past, use_cache=True)
            logits, tokens = output.logits[:, -1].max(-1, keepdim=True)
            past = output.past_key_values
            chosen.append(logits)
        return torch.cat(chosen).float().mean()

    return model, generate


def static_generation() -> Case:
    """As `generation`, with a cache of a fixed size, so that every token takes the same shapes."""
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=2, **SIZES)
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    prompts = torch.randint(3, WORDS, (4, TOKENS // 4))
    past = transformers.StaticCache(config, max_cache_len=TOKENS // 4 + 16)
    past.early_initialization(4, 2, config.head_dim, torch.bfloat16, prompts.device)

    def generate() -> torch.Tensor:
        tokens, chosen = prompts, []
        past.reset()
        for step in range(16):
            read = model if step else model.forward  # as in transformers, only decoding is ever compiled
            logits, tokens = read(tokens, past_key_values=past).logits[:, -1].max(-1, keepdim=True)
            chosen.append(logits)
        return torch.cat(chosen).float().mean()

    return model, generate


def video_classifier() -> Case:
    model = models.get_model("r3d_18")
    clips, labels = (
        torch.randn(BATCH // 2, 3, BATCH, PIXELS // 2, PIXELS // 2),
        torch.randint(400, (BATCH // 2,)),
    )
    return model, lambda: F.cross_entropy(model(clips), labels)


def policy() -> Case:
    """PPO on networks so small that a step's time is all in launching."""

    def network(outputs: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
        )

    actor, critic = network(6), network(1)
    states, actions = torch.randn(256, 17), torch.randint(6, (256,))
    advantages, returns = torch.randn(2, 256)

    def loss() -> torch.Tensor:
        choice = torch.distributions.Categorical(logits=actor(states))
        ratio = 6 * choice.log_prob(actions).exp()  # to a policy that chose evenly
        gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        return F.mse_loss(critic(states)[:, 0], returns) - gain - 0.01 * choice.entropy().mean()

    return nn.ModuleList([actor, critic]), in_float32(loss)


def neighbours() -> torch.Tensor:
    """A row for each node of a random graph, in rising order."""
    stretch = NODES // NEIGHBOURS
    return torch.arange(NEIGHBOURS) * stretch + torch.randint(stretch, (NODES, NEIGHBOURS))


def graph_attention() -> Case:
    """Two layers of four heads, by gathers and scatters over a list of edges."""
    heads, width = 4, 16
    sources = neighbours().flatten()
    targets = torch.randint(NODES, sources.shape)
    features, labels = torch.randn(NODES, heads * width), torch.randint(40, (NODES,))
    layers = nn.ModuleList(nn.Linear(heads * width, heads * (width + 2)) for _ in range(2))
    top = nn.Linear(heads * width, 40)

    def attend(projected: torch.Tensor) -> torch.Tensor:
        values, as_source, as_target = projected.view(NODES, heads, -1).split([width, 1, 1], -1)
        scores = F.leaky_relu(as_source[sources] + as_target[targets], 0.2)
        zeros, places = torch.zeros_like(as_target), targets[:, None, None].expand_as(scores)
        largest = zeros.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
        weights = (scores - largest[targets]).exp()
        weights = weights / zeros.scatter_add(0, places, weights)[targets]
        return torch.zeros_like(values).index_add(0, targets, weights * values[sources]).flatten(1)

    def loss() -> torch.Tensor:
        hidden = features
        for layer in layers:
            hidden = F.elu(attend(layer(hidden)))
        return F.cross_entropy(top(hidden), labels)

    return nn.ModuleList([layers, top]), in_float32(loss)


def sparse_graph_convolution() -> Case:
    """Two layers, each a product with a CSR matrix."""
    columns = neighbours().flatten()
    starts, weights = torch.arange(NODES + 1) * NEIGHBOURS, torch.full(columns.shape, 1 / NEIGHBOURS)
    adjacency = torch.sparse_csr_tensor(starts, columns, weights, (NODES, NODES), check_invariants=False)
    features, labels = torch.randn(NODES, 128), torch.randint(40, (NODES,))
    first, second = model = nn.ModuleList([nn.Linear(128, 128), nn.Linear(128, 40)])

    def loss() -> torch.Tensor:
        hidden = (adjacency @ first(features)).relu()
        return F.cross_entropy(adjacency @ second(hidden), labels)

    return model, in_float32(loss)


def tagger() -> Case:
    width = WIDTH // 2
    lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
    embedding, top = nn.Embedding(WORDS, width), nn.Linear(2 * width, 20)
    tokens = torch.randint(WORDS, (4 * BATCH, TOKENS // 4))
    tags = torch.randint(20, (tokens.numel(),))

    def loss() -> torch.Tensor:
        return F.cross_entropy(top(lstm(embedding(tokens))[0]).flatten(0, 1), tags)

    return nn.ModuleList([embedding, lstm, top]), loss


def speech_from_spectrogram() -> Case:
    """Each step takes the STFT of its sound, and trains a Transformer on that with CTC."""
    width = WIDTH // 2
    front = nn.Sequential(nn.Conv1d(201, width, 3, 2, 1), nn.GELU())
    layers = (nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(LAYERS))
    encoder = nn.Sequential(*layers, nn.Linear(width, 32))
    sound, window = torch.randn(BATCH, 160 * TOKENS), torch.hann_window(400)
    letters = torch.randint(1, 32, (BATCH, TOKENS // 8))

    def loss() -> torch.Tensor:
        power = torch.stft(sound, 400, 160, window=window, return_complex=True).abs().square()
        scores = encoder(front(power.log1p()).mT).float().log_softmax(-1).transpose(0, 1)
        return F.ctc_loss(scores, letters, [len(scores)] * BATCH, [letters.shape[1]] * BATCH)

    return nn.ModuleList([front, encoder]), loss


def detector() -> Case:
    """Faster R-CNN, which calls nms and roi_align."""
    pixels, regions = (64, 8) if IS_SMALL else (512, 512)
    model = models.get_model(
        "fasterrcnn_resnet50_fpn", weights_backbone=None, min_size=pixels, box_batch_size_per_image=regions
    )
    images, corners = list(torch.rand(2, 3, pixels, pixels)), torch.rand(2, 8, 2) * pixels / 2
    boxes = torch.cat([corners, corners + (0.1 + 0.4 * torch.rand(2, 8, 2)) * pixels], -1)
    targets = [{"boxes": each, "labels": torch.randint(1, 91, (8,))} for each in boxes]
    return model, lambda: torch.stack([part.float() for part in model(images, targets).values()]).sum()


def gaussian_process() -> Case:
    """The exact marginal likelihood, through a Cholesky factor."""
    points = torch.randn(4 * TOKENS, 8)
    observed, identity = points.sum(1, keepdim=True).sin(), torch.eye(len(points))
    logs = nn.ParameterDict({"lengths": torch.ones(8), "signal": torch.zeros(()), "noise": -torch.ones(())})

    def loss() -> torch.Tensor:
        scaled = points / logs["lengths"].exp()
        squares = scaled.square().sum(1)
        distances = squares[:, None] + squares - 2 * scaled @ scaled.T
        factor = torch.linalg.cholesky(
            (logs["signal"] - distances / 2).exp() + logs["noise"].exp() * identity
        )
        fit = (observed * torch.cholesky_solve(observed, factor)).sum() / 2
        return (fit + factor.diagonal().log().sum()) / len(points)

    return logs, in_float32(loss)


class FourierLayer(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(width, width, modes, modes, 2) / width)
        self.local = nn.Conv2d(width, width, 1)

    def forward(self, field: torch.Tensor) -> torch.Tensor:
        weights = torch.view_as_complex(self.weights)
        modes = weights.shape[-1]
        mixed = torch.einsum("bixy,ioxy->boxy", torch.fft.rfft2(field)[..., :modes, :modes], weights)
        return F.gelu(torch.fft.irfft2(mixed, field.shape[-2:]) + self.local(field))


def fourier_operator() -> Case:
    side, width, modes = (16, 8, 4) if IS_SMALL else (64, 32, 12)
    layers = (FourierLayer(width, modes) for _ in range(4))
    model = nn.Sequential(nn.Conv2d(3, width, 1), *layers, nn.Conv2d(width, 1, 1))
    fields, solutions = torch.randn(2 * BATCH, 3, side, side), torch.randn(2 * BATCH, 1, side, side)
    return model, in_float32(lambda: F.mse_loss(model(fields), solutions))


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
    "long decoder": partial(
        language, "LlamaForCausalLM", "LlamaConfig", shape=LONG_TEXTS, num_key_value_heads=2, **SIZES
    ),
    "long padded encoder": partial(
        language, "BertForMaskedLM", "BertConfig", True, LONG_TEXTS, max_position_embeddings=2048, **SIZES
    ),
    "ragged decoder": ragged_texts,
    "generation": generation,
    "static generation": static_generation,
    "resnext": partial(classifier, "resnext50_32x4d"),
    "group-normed resnet": partial(classifier, "resnet50", norm_layer=partial(nn.GroupNorm, 32)),
    "3-d resnet": video_classifier,
    "policy": policy,
    "graph attention": graph_attention,
    "bidirectional lstm": tagger,
    "spectrogram": speech_from_spectrogram,
    "detection": detector,
    "gaussian process": gaussian_process,
    "fourier operator": fourier_operator,
    "sparse graph": sparse_graph_convolution,
}
