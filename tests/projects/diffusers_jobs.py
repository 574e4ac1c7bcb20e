"""Tiny models of diffusers, whose source release has no tests, beside the CPU. `make projects` runs this."""

import copy

import diffusers
import pytest
import torch
from diffusers.hooks import apply_group_offloading

SCHEDULERS = """DDIM DDPM PNDM EulerDiscrete EulerAncestralDiscrete HeunDiscrete DPMSolverMultistep
UniPCMultistep DEISMultistep LCM""".split()


def unet():
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=16,
        attention_head_dim=2,
        norm_num_groups=4,
    ), {
        "sample": torch.randn(2, 4, 8, 8),
        "timestep": torch.tensor([1, 5]),
        "encoder_hidden_states": torch.randn(2, 5, 16),
    }


def autoencoder():
    model = diffusers.AutoencoderKL(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
        sample_size=16,
    )
    model.enable_tiling()
    return model, {"sample": torch.randn(1, 3, 24, 24)}


def flux():
    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=2,
        num_single_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        axes_dims_rope=(4, 4, 8),
    )
    return model, {
        "hidden_states": torch.randn(1, 16, 4),
        "encoder_hidden_states": torch.randn(1, 6, 16),
        "pooled_projections": torch.randn(1, 16),
        "timestep": torch.ones(1),
        "img_ids": torch.rand(16, 3),
        "txt_ids": torch.rand(6, 3),
    }


def video():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=16,
        ffn_dim=32,
        num_layers=2,
    )
    return model, {
        "hidden_states": torch.randn(1, 4, 2, 8, 8),
        "timestep": torch.ones(1),
        "encoder_hidden_states": torch.randn(1, 6, 16),
    }


each_model = pytest.mark.parametrize("build", [unet, autoencoder, flux, video])


def on_gpu(inputs):
    return {name: tensor.cuda() for name, tensor in inputs.items()}


@each_model
def test_training_step(build):
    model, inputs = build()
    twin = copy.deepcopy(model).cuda()
    twin.enable_gradient_checkpointing()
    model(**inputs)[0].square().mean().backward()
    twin(**on_gpu(inputs))[0].square().mean().backward()
    grads = ([p.grad for p in each.parameters() if p.grad is not None] for each in (twin, model))
    torch.testing.assert_close(*grads, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("build", [unet, flux, video])
@pytest.mark.parametrize("level", ["leaf_level", "block_level"])
@pytest.mark.parametrize(
    "options", [{}, {"use_stream": True}, {"use_stream": True, "record_stream": True}], ids=str
)
@torch.no_grad()
def test_offloading(build, level, options):
    model, inputs = build()
    expected = model.eval()(**inputs)[0]
    apply_group_offloading(model, torch.device("cuda"), offload_type=level, num_blocks_per_group=1, **options)
    for _ in range(3):  # the first pass learns the order in which to fetch
        torch.testing.assert_close(model(**on_gpu(inputs))[0].cpu(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_pipeline(scheduler):
    def generate(device):
        torch.manual_seed(0)
        steps = getattr(diffusers, f"{scheduler}Scheduler")(steps_offset=1)
        pipeline = diffusers.StableDiffusionPipeline(
            autoencoder()[0], None, None, unet()[0], steps, None, None, requires_safety_checker=False
        ).to(device)
        prompts = torch.randn(2, 1, 5, 16).to(device)
        return pipeline(
            prompt_embeds=prompts[0],
            negative_prompt_embeds=prompts[1],
            num_inference_steps=4,
            generator=torch.Generator().manual_seed(0),
            output_type="pt",
        ).images

    torch.testing.assert_close(generate("cuda").cpu(), generate("cpu"), atol=1e-2, rtol=1e-2)
