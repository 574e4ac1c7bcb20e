"""What a card's operator allocates for its own use, after PyTorch's CUDA sources, whose files are named.

A rule answers the bytes of each allocation that comes before the results, and of each that comes after them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torchport.dispatch.card.rules import Call
from torchport.dispatch.dry_run.shapes import layout_of_convolution
from torchport.profiles import Profile

Sizes = tuple[list[int], list[int]]
Rule = Callable[[Call, list[Tensor], Profile], Sizes]
_RULES: dict[str, Rule] = {}
_INDEX, _FLOAT = 8, 4  # bytes
_16_BITS = torch.half, torch.bfloat16


def of(name: str, call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    if name not in _RULES or not all(result.numel() for result in results[:1]):
        return [], []
    before, after = _RULES[name](call, results, profile)
    return [size for size in before if size], [size for size in after if size]


def _rule(names: str) -> Callable[[Rule], None]:
    return lambda rule: _RULES.update(dict.fromkeys(names.split(), rule))


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.itemsize


def _copies(*tensors: Tensor, layout: torch.memory_format = torch.contiguous_format) -> list[int]:
    return [_bytes(each) for each in tensors if not each.is_contiguous(memory_format=layout)]


def _rounded(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _radix_sort(count: int, key: int, value: int) -> int:
    """CUB's storage is a second buffer for the keys and the values."""
    return count * (key + value)


@_rule("mm addmm addmm_ bmm baddbmm baddbmm_")
def _product(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """Blas.cpp copies a factor that is neither by rows nor by columns."""

    def suits_blas(factor: Tensor) -> bool:
        (rows, columns), (down, across) = factor.shape[-2:], factor.stride()[-2:]
        return (across == 1 and (down >= columns or rows == 1)) or (
            down == 1 and (across >= rows or columns == 1)
        )

    factors = [each for name, each in call.arguments.items() if name != "out" and torch.is_tensor(each)][-2:]
    return [], [_bytes(each) for each in factors if not suits_blas(each)]


@_rule("_softmax _log_softmax _log_softmax_backward_data nll_loss_forward nll_loss2d_forward")
def _reads_rows(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    return [], _copies(call.first)


@_rule("_softmax_backward_data")
def _softmax_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """SoftMax.cu multiplies the gradient by the output first."""
    return [], [_bytes(call.grad_output), *_copies(call.output)]


@_rule("native_layer_norm _fused_rms_norm")
def _norm(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    return _copies(call.input), []


@_rule("native_layer_norm_backward _fused_rms_norm_backward")
def _norm_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    return _copies(call.input, call.first), []


@_rule("native_batch_norm_backward max_pool2d_with_indices_backward avg_pool2d_backward")
def _image_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    image = call.input if "input" in call.arguments else call.self
    return _copies(call.first, layout=suggest_memory_format(image)), []


@_rule("sum prod mean cumsum cumprod linalg_vector_norm")
def _converting(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """The input is converted whole to the result's dtype. Only reductions read 16 bits into 32 as they go."""
    x, wanted = call.self, results[0]
    reads_narrow = x.dtype in _16_BITS and wanted.dtype == torch.float and "cum" not in call.op.name()
    converts = x.dtype != wanted.dtype and not reads_narrow and not x.is_complex()
    return [], [x.numel() * wanted.itemsize * converts]


@_rule("mse_loss smooth_l1_loss huber_loss binary_cross_entropy")
def _loss(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    return [], [_bytes(call.self) * (not results[0].dim())]


@_rule("sort")
def _sort(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """Sort.cpp and SortStable.cu."""
    x = call.self
    length, count, key = x.size(call.dim) if x.dim() else 1, x.numel(), x.itemsize
    if length <= 4096:  # within a block, in place
        return [], []
    turned = [] if x.stride(call.dim) == 1 else [count * key, count * key, count * _INDEX]
    if count == length or length >= 1_000_000:
        return [], [*turned, length * _INDEX, _radix_sort(length, key, _INDEX)]
    if count // length < 128:
        return [], [*turned, count * _INDEX, count * _INDEX, count * key, _radix_sort(count, key, _INDEX)]
    return [], [*turned, count * _INDEX, _radix_sort(count, key, _INDEX)]


@_rule("multinomial")
def _sample(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """Noise to divide by, or a normalised copy and its running sum."""
    return [], [_bytes(call.self)] * (2 if call.replacement and call.num_samples > 1 else 1)


@_rule("embedding_dense_backward")
def _embedding_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """Embedding.cu sorts many indices, and EmbeddingBackwardKernel.cu sums their rows by tens."""
    grad, count = call.grad_output, call.indices.numel()
    if count <= 3072 and not call.scale_grad_by_freq:
        return _copies(grad), []
    sums = min(count, call.num_weights) + count // 10
    rows = sums * grad.size(-1) * max(grad.itemsize, _FLOAT)
    return [*_copies(grad), *[count * _INDEX] * 3], [*[count * _INDEX] * 4, rows]


@_rule("_index_put_impl_")
def _index_put(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """Indexing.cu sorts the places that it adds to."""
    if not call.accumulate:
        return [], []
    count = max((each.numel() for each in call.indices if each is not None), default=0)
    return [], [*_copies(call.values), *[count * _INDEX] * 4, _radix_sort(count, _INDEX, _INDEX)]


@_rule("convolution _convolution convolution_backward")
def _convolution(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """cuDNN chooses its own workspace, so this is an estimate.

    Its kernels for matrix units want the channels last, and turn other operands in their workspace.
    """
    x, weight, layout = call.input, call.weight, layout_of_convolution(call)
    output = call.arguments.get("grad_output", results[0])
    copies = _copies(x, weight, output, layout=layout)
    takes_tf32 = (
        profile.capability >= (8, 0) and torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"
    )
    has_units = x.dtype in _16_BITS or (x.dtype == torch.float and takes_tf32)
    is_a_product = math.prod(weight.shape[2:]) == 1 and math.prod(call.stride) == 1
    is_depthwise = call.groups > 1 and weight.size(1) == 1
    turns = has_units and layout == torch.contiguous_format and not (is_a_product or is_depthwise)
    return copies, [sum(map(_bytes, (x, weight, output))) * turns]


@_rule("_scaled_dot_product_efficient_attention")
def _efficient_attention(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """attention.cu sums an output that is too wide for registers in 32 bits."""
    return [], [results[0].numel() * _FLOAT * (call.query.dtype in _16_BITS and call.value.size(-1) > 128)]


@_rule("_scaled_dot_product_efficient_attention_backward")
def _efficient_attention_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """attention_backward.cu, and the workspace of kernel_backward.h."""
    batch, heads, length, width = call.query.shape
    row_sums, sums = (
        batch * heads * length * _FLOAT,
        batch * heads * _rounded(length, 64) * _rounded(width, 64),
    )
    products = 0 if call.query.dtype in _16_BITS else _bytes(call.out)  # gone before the workspace comes
    return _copies(call.first.transpose(1, 2)), [row_sums, max(products, sums * _FLOAT)]


@_rule("_scaled_dot_product_flash_attention_backward _scaled_dot_product_cudnn_attention_backward")
def _flash_attention_backward(call: Call, results: list[Tensor], profile: Profile) -> Sizes:
    """mha_bwd in flash_api.cpp. cuDNN is taken to need the same sums, in one workspace."""
    batch, heads, length, width = call.query.shape
    rows = batch * heads * _rounded(length, 128)
    sums = [rows * _FLOAT, rows * _rounded(width, 32 if width <= 128 else 64) * _FLOAT]
    groups = heads // call.key.size(1)
    sums += [_bytes(each) * groups for each in (call.key, call.value) if groups > 1]
    if "cudnn" in call.op.name():
        return [_bytes(call.first) * (call.first.stride() != call.out.stride())], [sum(sums)]
    return _copies(call.first.transpose(1, 2), call.out.transpose(1, 2)), sums
