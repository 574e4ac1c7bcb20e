"""Kernels of every generator, as they are planned for a profile's card. It needs neither torch nor a GPU."""

from torchport import profiles
from torchport.drivers.fragments import Units
from torchport.drivers.host.tuning import for_profile
from torchport.kernels import operators
from torchport.kernels.declines import Decline
from torchport.kernels.dtypes import BFLOAT16, BOOL, DOUBLE, DTYPES, FLOAT, HALF, LONG
from torchport.kernels.operators.formulas import FORMULAS
from torchport.kernels.plan import Plan
from torchport.kernels.registry import ENTRIES
from torchport.kernels.structs import Switches
from torchport.kernels.target import Target
from torchport.kernels.tensors import Number, Tensor, dense_strides

N = 8192
SWITCHES = Switches(False, FLOAT, *[False] * 8)


class NoLibraries:
    def load_kernel(self, device, image, name):
        return 1

    def has_provider(self, kind):
        return False

    def prepare_routine(self, device, problem):
        return None


def tensor(dtype, *sizes):
    return Tensor(0, dtype, sizes, dense_strides(sizes))


def number(value):
    return Number(0, DOUBLE if isinstance(value, float) else LONG, value, True, False)


def bandwidth_calls():
    """Those of benchmarks/bandwidth.py."""
    wide, half = tensor(FLOAT, N, N), tensor(BFLOAT16, N, N)
    image, row = tensor(BFLOAT16, 128, 128, 56, 56), tensor(BFLOAT16, 1024)
    heads = tensor(BFLOAT16, 128, 512, 16, 64).permute(0, 2, 1, 3)
    yield from (
        ("clone", x, 0) for x in (wide, wide.transposed, half.transposed, heads, half.narrow(1, 8, N - 16))
    )
    yield "clone", image, 2
    yield "zero_", wide
    yield "abs.*", half
    for left, right in ((wide, wide), (wide, wide.transposed), (half, tensor(BFLOAT16, N)), (wide, half)):
        yield "add.*", left, right, number(1)
    yield "mul.*", wide, tensor(FLOAT, N, 1)
    yield "div.*", image, tensor(BFLOAT16, 128, 1, 1)
    yield from (
        ("_to_copy", x, to, None, None, None, False, None) for x, to in ((wide, BFLOAT16), (half, FLOAT))
    )
    yield from (("sum.dim_IntList", wide, [axis], False, None) for axis in (0, 1))
    yield "_softmax", half, -1, False
    yield "native_layer_norm", tensor(BFLOAT16, 8 * N, 1024), [1024], row, row, number(1e-5)


def detection_calls():
    image, regions, scale = tensor(HALF, 2, 4, 7, 7), tensor(HALF, 9, 5), number(0.5)
    yield "torchport::suppress", tensor(FLOAT, 256, 4), tensor(FLOAT, 256), number(200), scale
    yield "torchvision::roi_align", image, regions, scale, 2, 2, 2, False
    yield "torchvision::ps_roi_align", image, regions, scale, 2, 2, 2
    yield from ((f"torchvision::{op}", image, regions, scale, 2, 2) for op in ("roi_pool", "ps_roi_pool"))
    each, one = ((tensor(HALF, 9, c, 2, 2), regions, tensor(DTYPES["Int"], 9, c, 2, 2)) for c in (4, 1))
    yield "torchvision::_roi_align_backward", *each[:2], scale, 2, 2, *image.sizes, 2, False
    yield "torchvision::_roi_pool_backward", *each, scale, 2, 2, *image.sizes
    yield "torchvision::_ps_roi_align_backward", *one, scale, 2, 2, 2, *image.sizes
    yield "torchvision::_ps_roi_pool_backward", *one, scale, 2, 2, *image.sizes
    others = tensor(HALF, 4, 4, 3, 3), tensor(HALF, 2, 18, 7, 7), tensor(HALF, 2, 9, 7, 7), tensor(HALF, 4)
    yield "torchvision::_deform_conv2d_backward", image, image, *others, *[1] * 8, True


def low_precision_calls():
    float8, byte, offsets = DTYPES["Float8_e4m3fn"], DTYPES["Char"], tensor(DTYPES["Int"], 4)
    rows, experts = tensor(BFLOAT16, 256, 64), tensor(BFLOAT16, 4, 64, 64)
    yield "_to_copy", rows, float8, None, None, None, False, None
    yield "_grouped_mm", rows, experts.transposed, offsets, None, None
    yield "_grouped_mm", tensor(HALF, 256, 64).transposed, tensor(HALF, 256, 64), offsets, None, None
    factors = tensor(float8, 256, 64), tensor(float8, 4, 64, 64).transposed
    scales = tensor(FLOAT, 256), tensor(FLOAT, 4, 64)
    yield "_scaled_grouped_mm", *factors, *scales, offsets, None, None, None, False
    yield "_int_mm", tensor(byte, 32, 64), tensor(byte, 32, 64).transposed
    yield "_weight_int8pack_mm", tensor(BFLOAT16, 1, 64), tensor(byte, 8, 64), tensor(BFLOAT16, 8)
    for count in (2, 32):
        packed, grids = tensor(DTYPES["Int"], 1, 1, 32, 4), tensor(BFLOAT16, 4, 8, 2)
        yield "_weight_int4pack_mm", tensor(BFLOAT16, count, 128), packed, 32, grids


def gemm_calls(dtypes):
    """For each of `matrix_dtypes`, in the layouts of a forward and of a weight's gradient, and convolving."""
    for name in dtypes:
        x, one = tensor(DTYPES[name], 512, 512), number(1)
        if name == "Char":
            yield "_int_mm", x, x.transposed
        else:
            yield "_addmm_activation", tensor(x.dtype, 512), x, x.transposed, one, one, True
            yield "mm", x.transposed, x
            image, weight = tensor(x.dtype, 8, 128, 14, 14), tensor(x.dtype, 128, 128, 3, 3)
            yield (
                "convolution_backward",
                image,
                image,
                weight,
                None,
                [1],
                [1],
                [1],
                False,
                [0],
                1,
                [True, True, False],
            )


def attention_calls(widths, dtype=BFLOAT16):
    """Causal for each width of head. The first also has a mask and dropout."""
    sums, seed = tensor(FLOAT, 8, 16, 1024), tensor(LONG)
    for width, is_masked in [*((width, False) for width in widths), (widths[0], True)]:
        heads, mask = (
            tensor(dtype, 8, 16, 1024, width),
            tensor(dtype, 8, 1, 1024, 1024) if is_masked else None,
        )
        given, dropout = (heads, heads, heads, mask), number(0.1 * is_masked)
        yield "_scaled_dot_product_efficient_attention", *given, True, dropout, not is_masked, None
        saved = heads, sums, seed, seed, dropout, [True, True, True, False], not is_masked, None
        yield "_scaled_dot_product_efficient_attention_backward", heads, *given, *saved


def family_calls():
    image, channel, eps = tensor(HALF, 64, 64, 7, 7), tensor(FLOAT, 64), number(1e-5)
    matrix, rows, heads = tensor(FLOAT, 300, 50257), tensor(LONG, 300), tensor(BFLOAT16, 2, 4, 256, 64)
    yield "_log_softmax", matrix, 1, False
    yield "nll_loss_forward", matrix, rows, None, 1, -100
    yield "native_batch_norm", image, channel, channel, channel, channel, True, eps, eps
    yield "max.dim", tensor(DOUBLE, 300, 700), 0, False
    yield "max_pool2d_with_indices", image, [3], [2], [1], [1], False
    yield "upsample_bilinear2d_backward", image, [7, 7], [64, 64, 3, 3], False, None, None
    yield "index.Tensor", tensor(HALF, 300, 64), [rows]
    yield from (
        ("index_add", tensor(dtype, 9), 0, rows, tensor(dtype, 300), number(1))
        for dtype in (HALF, FLOAT, LONG)
    )
    yield "embedding_dense_backward", tensor(FLOAT, 5000, 8), tensor(LONG, 5000), 9, -1, False
    yield "cumsum", matrix, 1, None
    yield "_foreach_addcdiv.*", [matrix], [matrix], [matrix], [eps]
    yield (
        "_fused_adamw_",
        *([matrix] for _ in range(4)),
        [],
        [tensor(FLOAT)],
        *[eps] * 5,
        False,
        False,
        None,
        None,
    )
    yield from (("normal_", tensor(dtype, 9), eps, eps, None) for dtype in (HALF, DOUBLE))
    yield "native_dropout", image, eps, True
    yield from detection_calls()
    yield from low_precision_calls()
    yield "convolution", image, tensor(HALF, 8, 64, 3, 3), None, [1], [1], [1], False, [0], 1
    for query, dropout in ((heads, 0.1), (heads.narrow(2, 0, 1), 0.0)):
        yield (
            "_scaled_dot_product_efficient_attention",
            query,
            heads,
            heads,
            None,
            True,
            number(dropout),
            True,
            None,
        )
    sums, seed = tensor(FLOAT, 2, 4, 256), tensor(LONG)
    backward = *[heads] * 4, None, heads, sums, seed, seed, number(0.1), [True] * 4, True, None
    yield "_scaled_dot_product_efficient_attention_backward", *backward
    yield "_embedding_bag", matrix, rows, rows, False, 2, False, None, False, -1
    yield "grid_sampler_2d_backward", image, image, tensor(HALF, 64, 7, 7, 2), 0, 2, False, [True, True]
    yield "_upsample_bicubic2d_aa_backward", image, [7, 7], [64, 64, 9, 9], False, None, None
    yield "reflection_pad2d_backward", image, tensor(HALF, 64, 64, 5, 5), [1] * 4
    yield "_ctc_loss.Tensor", tensor(FLOAT, 9, 300, 5), tensor(LONG, 300, 4), rows, rows, 0, False
    yield "_thnn_fused_gru_cell", *[tensor(HALF, 300, 384)] * 2, tensor(HALF, 300, 128), None, None
    yield "col2im", tensor(HALF, 8, 36), [7, 7], [2, 2], [1, 1], [0, 0], [1, 1]
    yield "median.dim", matrix, 1, False
    square = tensor(DTYPES["ComplexDouble"], 9, 20, 20)
    yield from (("linalg_cholesky_ex", x, False, False) for x in (tensor(FLOAT, 300, 300), square))
    yield "linalg_lu_factor_ex", tensor(FLOAT, 300, 32), True, False
    yield "_linalg_solve_ex", square, square, True, False
    yield "_linalg_slogdet", square
    yield "bmm", square, square._replace(is_conj=True)
    yield from (
        ("mm", tensor(HALF, 2, 4096), x)
        for x in (tensor(HALF, 4096, 512), tensor(HALF, 512, 4096).transposed)
    )
    yield "torchport::spmm_csr", rows, rows, tensor(HALF, 300), tensor(HALF, 9, 9)
    yield "torchport::spmm_coo", rows, rows, tensor(HALF, 300), tensor(HALF, 9, 9), 9
    yield "torchport::sddmm", tensor(LONG, 10), rows, tensor(FLOAT, 9, 9), tensor(FLOAT, 9, 9)
    state, weight, series = tensor(HALF, 1, 8, 128), tensor(HALF, 512, 128), tensor(HALF, 9, 8, 1, 128)
    layer = "lstm", False, False, None, series.without(2), weight, weight, None, None, state, state
    yield "torchport::recur", *layer, True
    yield (
        "torchport::recur_backward",
        *layer,
        tensor(HALF, 9, 8, 1, 6, 128),
        None,
        series,
        state,
        state,
        [False] * 5,
    )
    yield "_fft_r2c", tensor(FLOAT, 9, 4099), [1], 0, True
    for values in (channel, tensor(DOUBLE, 64)):
        yield from ((op, values) for op in ("special_ndtri", "special_bessel_y1", "frexp.Tensor"))
        yield from ((op, values, values) for op in ("igammac", "special_zeta", "nextafter"))
        yield "poisson", values, None
    yield "segment_reduce", matrix, "max", rows, None, None, 0, False, None
    yield "fractional_max_pool2d", image, [2, 2], [4, 4], tensor(HALF, 64, 64, 2)


def formula_calls(dtypes=(BFLOAT16, DOUBLE, DTYPES["Char"], BOOL, DTYPES["ComplexFloat"])):
    """Every formula for every kind of dtype that it takes."""
    settings = {
        "mask": tensor(BOOL, 9),
        "mode": "floor",
        "approximate": "tanh",
        "is_result": False,
        "order": 1,
    }
    for name, (arguments, _) in FORMULAS.items():
        for dtype in dtypes:
            values = (
                settings.get(a, tensor(dtype, 9) if len(a) == 1 else number(1)) for a in arguments.split()
            )
            yield f"{name}.*", *values


def target_for(services, kernels, profile="h100", tuning=None):
    """It appends each kernel that is compiled to `kernels`."""
    operators.register_all()
    card = profiles.load(profile)
    return Target(
        0, card.properties, tuning or for_profile(card), services, lambda kernel, _: kernels.append(kernel)
    )


def kernels_of(calls, profile="h100", may_decline=False, tuning=None, units=None, switches=SWITCHES):
    kernels = []
    target = target_for(NoLibraries(), kernels, profile, tuning)
    target.take_units(units or Units())
    for op, *arguments in calls:
        plan = Plan(target, switches, 1)
        try:
            ENTRIES[op].planner(plan, *arguments)
            plan.finish([])
        except Decline:
            if not may_decline:
                raise
    return kernels
