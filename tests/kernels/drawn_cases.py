"""Calls with drawn sizes, layouts and dtypes, for fuzz.py. Each case answers a function and its arguments."""

import math
import random

import torch
import torch.nn.functional as F

REALS = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# Around the widths of vectors, warps, tiles and groups.
EDGES = (1, 2, 3, 4, 7, 8, 12, 16, 31, 32, 33, 63, 64, 65, 96, 128, 129, 255, 256, 257, 1024, 2048, 2049)
CASES = {}
# In these a GPU lays out its results as the CPU does.
WITH_THE_CPUS_STRIDES = """arithmetic three_operands in_place joins sums extremes softmax cross_entropy
scatters embeddings sorts scans lists not_a_number"""


class Draw(random.Random):
    def shape(self, rank=None, most=200_000):
        rank = rank or self.randint(1, 4)
        left, sizes = self.choice((most // 200, most // 8, most)), []
        for _ in range(rank - 1):
            sizes.append(self.choice([edge for edge in EDGES if edge <= max(left, 1) ** 0.7]))
            left //= sizes[-1]
        last = self.randint(left // 2 + 1, left + 1)
        sizes.append(last if self.random() < 0.5 else max(last // 8 * 8, 1))
        self.shuffle(sizes)
        return sizes

    def laid_out(self, values, may_repeat=True):
        """A view with these values, in a storage that may have an offset, gaps and another order."""
        if not values.dim() or self.random() < 0.3:
            return values
        order = list(range(values.dim()))
        if self.random() < 0.3 and values.dim() > 2:
            order = [0, *order[2:], 1]
        elif self.random() < 0.5:
            self.shuffle(order)
        strides, span = [0] * values.dim(), self.choice((1, 1, 1, 1, 2))
        for axis in reversed(order):
            strides[axis] = span
            span *= values.size(axis) + self.choice((0, 0, 0, 0, 1, 8))
        offset = self.choice((0, 0, 1, 2, 3, 8))
        storage = torch.full([offset + span + 9], 77).to(values.dtype)
        view = storage.as_strided(values.shape, strides, offset).copy_(values)
        if may_repeat and self.random() < 0.1:
            return view.narrow(self.randrange(view.dim()), 0, 1).expand(view.shape)
        return view

    def tensor(self, sizes, dtype, may_repeat=True):
        if dtype.is_floating_point:
            return self.laid_out(torch.randn(sizes).to(dtype), may_repeat)
        return self.indices(sizes, 2 if dtype == torch.bool else 50, dtype, may_repeat)

    def indices(self, sizes, end, dtype=torch.long, may_repeat=True):
        return self.laid_out(torch.randint(end, sizes).to(dtype), may_repeat)

    def whole_numbers(self, sizes, dtype, may_repeat=True):
        """Their sums are exact in any order, and they have ties."""
        return self.indices(sizes, 3, dtype, may_repeat)

    def broadcastable(self, sizes):
        kept = sizes[self.choice((0, 0, self.randint(0, len(sizes)))) :]
        return [size if self.random() < 0.7 else 1 for size in kept]

    def axis(self, sizes):
        return self.randrange(-len(sizes), len(sizes))

    def axes(self, sizes):
        return self.sample(range(len(sizes)), self.randint(1, len(sizes)))

    def real(self):
        return self.choice(REALS)

    def number(self):
        return self.choice(REALS + INTEGERS)

    def flag(self):
        return self.random() < 0.5

    def image(self, rank, channels=None, longest=40):
        edges = [self.randint(5, max(6, round(longest ** (2 / rank)))) for _ in range(rank)]
        return [self.randint(1, 3), channels or self.choice((1, 3, 8, 17)), *edges]


def case(function):
    CASES[function.__name__] = function
    return function


@case
def arithmetic(draw):
    function, sizes = draw.choice((torch.add, torch.mul, torch.maximum, torch.lt)), draw.shape()
    dtype = draw.number()
    other = draw.tensor(draw.broadcastable(sizes), dtype if draw.flag() else draw.number())
    return function, *draw.sample([draw.tensor(sizes, dtype), other], 2)


@case
def three_operands(draw):
    sizes, dtype = draw.shape(), draw.real()
    first, second = draw.tensor(sizes, dtype), draw.tensor(draw.broadcastable(sizes), dtype)
    if draw.flag():
        return torch.where, draw.tensor(draw.broadcastable(sizes), torch.bool), first, second
    return torch.addcmul, second, first, draw.tensor(draw.broadcastable(sizes), dtype)


@case
def in_place(draw):
    sizes, dtype = draw.shape(), draw.number()
    out, other = draw.tensor(sizes, dtype, False), draw.broadcastable(sizes)
    return draw.choice(
        (
            (torch.Tensor.add_, out, draw.tensor(other, dtype)),
            (torch.Tensor.copy_, out, draw.whole_numbers(other, draw.number())),
            (torch.Tensor.fill_, out, 5),
            (torch.Tensor.masked_fill_, out, draw.tensor(other, torch.bool), 5),
            (lambda to, x: torch.mul(x, 2, out=to), out, draw.tensor(sizes, dtype)),
        )
    )


@case
def copies(draw):
    sizes, dtype = draw.shape(), draw.number()
    axis, axes, shift = draw.axis(sizes), draw.axes(sizes), draw.randint(-70, 70)
    function = draw.choice(
        (
            torch.clone,
            torch.Tensor.contiguous,
            lambda x: x.to(dtype),
            lambda x: x.flip(axes),
            lambda x: x.roll(shift, axis),
            lambda x: torch.atleast_2d(x).triu(shift),
            lambda x: F.pad(x, (shift % 5, 3)),
        )
    )
    return function, draw.whole_numbers(sizes, draw.number())


@case
def joins(draw):
    sizes, dtype = draw.shape(most=50_000), draw.number()
    axis, parts = draw.randrange(len(sizes)), []
    for _ in range(draw.choice((2, 3, 9, 70))):
        parts.append(draw.tensor(sizes, dtype))
        sizes[axis] = draw.choice((1, 3, 8)) if math.prod(sizes) < 9000 * sizes[axis] else 1
    return lambda *parts: torch.cat(parts, axis), *parts


@case
def sums(draw):
    sizes, keeps = draw.shape(), draw.flag()
    axes = draw.axes(sizes)
    function = draw.choice((torch.sum, torch.mean, torch.logsumexp, torch.nansum))
    if draw.random() < 0.3:
        function = draw.choice((torch.var_mean, torch.linalg.vector_norm))
    return lambda x: function(x, dim=axes, keepdim=keeps), draw.tensor(sizes, draw.real())


@case
def extremes(draw):
    sizes = draw.shape()
    axis, axes = draw.axis(sizes), draw.axes(sizes)
    function = draw.choice(
        (
            lambda x: x.max(axis),
            lambda x: x.argmin(axis),
            lambda x: x.argmax(),
            lambda x: x.detach().amin(axes),
            lambda x: (x > 48).any(axes),
            lambda x: x.count_nonzero(axes),
        )
    )
    return function, draw.indices(sizes, 50, draw.number())


@case
def softmax(draw):
    sizes, function = draw.shape(), draw.choice((torch.softmax, torch.log_softmax))
    return function, draw.tensor(sizes, draw.real()), draw.choice((-1, draw.axis(sizes)))


@case
def cross_entropy(draw):
    sizes = draw.shape(draw.randint(2, 4), most=60_000)
    reduction, smoothing = draw.choice(("none", "mean")), draw.choice((0, 0.1))

    def function(x, target):
        return F.cross_entropy(x, target, ignore_index=1, reduction=reduction, label_smoothing=smoothing)

    dtype = draw.choice((torch.float32, torch.float64))
    return function, draw.tensor(sizes, dtype), draw.indices([sizes[0], *sizes[2:]], sizes[1])


@case
def row_norms(draw):
    sizes, dtype = draw.shape(draw.randint(2, 4)), draw.real()
    sizes[-1] = max(sizes[-1], 4)  # with fewer, rounding decides the gradient
    row = sizes[-draw.randint(1, 2) :]
    weight, bias = (draw.tensor(row, dtype) if draw.random() < 0.8 else None for _ in range(2))
    if draw.flag():
        return F.rms_norm, draw.tensor(sizes, dtype), row, weight, 1e-2
    return F.layer_norm, draw.tensor(sizes, dtype), row, weight, bias, 1e-2


@case
def channel_norms(draw):
    sizes, dtype = draw.shape(draw.randint(2, 5)), draw.real()
    sizes[0], trains = max(sizes[0], 4), draw.random() < 0.7
    x, weight, bias = (draw.tensor(each, dtype, False) for each in (sizes, sizes[1:2], sizes[1:2]))
    if draw.flag():
        groups = draw.choice([count for count in range(1, 40) if sizes[1] % count == 0])
        return torch.group_norm, x, groups, weight, bias, 1e-2

    def function(x, weight, bias):
        running = [x.new_ones(len(weight)) for _ in range(2)]
        # The CPU's backward ignores the weight's stride.
        return F.batch_norm(x, *running, weight.contiguous(), bias, trains, eps=1e-2), *running

    return function, x, weight, bias


@case
def pooling(draw):
    rank = draw.randint(1, 3)
    window = [draw.randint(2, 4) for _ in range(rank)]
    stride, padding = [draw.randint(1, 4) for _ in window], [draw.randint(0, size // 2) for size in window]
    x = draw.tensor(draw.image(rank), draw.real())
    kind = draw.choice(("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"))
    function = getattr(F, f"{kind}{rank}d")
    if kind.startswith("adaptive"):
        return function, x, [draw.randint(1, 9) for _ in window]
    return function, x, window, stride, padding, *[1] * (kind == "max_pool"), draw.flag()


@case
def resizing(draw):
    rank = draw.randint(1, 3)
    sizes, extent = draw.image(rank), draw.image(rank)[2:]
    mode = draw.choice(("nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[rank - 1]))
    mode = "bicubic" if rank == 2 and draw.random() < 0.3 else mode
    options = {"align_corners": draw.flag(), "antialias": rank == 2 and draw.flag()}
    dtype = draw.choice((torch.float32, torch.float64))
    if mode.startswith("nearest"):  # for float64 the CPU picks with a float64 scale, and CUDA does not
        options, dtype = {}, torch.float32
    return lambda x: F.interpolate(x, extent, mode=mode, **options), draw.tensor(sizes, dtype)


@case
def resizing_by_a_scale(draw):
    """Some scales leave a size unchanged."""
    rank = draw.randint(1, 3)
    sizes, scales = draw.image(rank, longest=20), [draw.choice((1.0, 1.02, 1.04, 1.5)) for _ in range(rank)]
    mode = draw.choice(("nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[rank - 1]))
    if rank == 2 and mode == "nearest-exact":  # where a GPU ignores such a scale, the CPU does not
        scales = [min(scale, 1.02) if scale < 1.5 else scale for scale in scales]
    trains = rank == 2 or mode != "nearest"  # else the CPU's backward ignores a scale that its forward uses

    def function(x):
        if "linear" in mode:  # in deterministic mode, F.interpolate would call a decomposition that differs
            return getattr(torch.ops.aten, f"upsample_{mode}{rank}d").vec(x, None, False, scales)
        return F.interpolate(x if trains else x.detach(), scale_factor=scales, mode=mode)

    return function, draw.tensor(sizes, torch.float32)


THROUGH_NAN = (
    *(F.relu, F.leaky_relu, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.softplus, F.logsigmoid),
    *(F.hardsigmoid, F.hardswish, F.hardtanh, F.hardshrink, F.softshrink),
    *(F.softsign, F.tanhshrink, torch.sigmoid, torch.tanh, torch.abs, torch.sinc),
    *(torch.logit, lambda x: x.logit(0.1), lambda x: x.clamp(-1, 1), lambda x: F.threshold(x, 0.5, 2)),
    *(lambda x: F.prelu(x, x.new_full([1], 0.3)), lambda x: F.glu(torch.cat([x, x.flip(0)]), 0)),
    *(lambda x: x.softmax(-1), lambda x: x.log_softmax(-1), lambda x: x.amax(-1), lambda x: x.norm(dim=-1)),
    *(
        lambda x, loss=loss: loss(x, torch.zeros_like(x), reduction="sum")
        for loss in (F.l1_loss, F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss)
    ),
)


@case
def not_a_number(draw):
    """Gaps keep the CPU in its scalar loops, which treat a NaN as a GPU does. Its vector loops do not."""
    values = torch.randn(*draw.shape(most=20_000), 2, dtype=draw.choice((torch.float32, torch.float64)))
    values[torch.rand(values.shape) < 0.1] = torch.nan
    return draw.choice(THROUGH_NAN), values[..., 0]


@case
def borders(draw):
    rank = draw.randint(1, 3)
    widths = [draw.randint(-1, 4) for _ in range(2 * rank)]
    return F.pad, draw.tensor(draw.image(rank), draw.real()), widths, draw.choice(("reflect", "replicate"))


@case
def convolution(draw):
    rank, groups, dtype = draw.randint(1, 3), draw.choice((1, 1, 2, 3)), draw.real()
    inputs, outputs, is_transposed = draw.choice((1, 3, 8)), draw.choice((1, 4, 9)), draw.random() < 0.3
    window, stride, padding, dilation = (
        [draw.randint(low, high) for _ in range(rank)] for low, high in ((1, 3), (1, 3), (0, 2), (1, 2))
    )
    channels = (inputs * groups, outputs) if is_transposed else (outputs * groups, inputs)
    x = draw.tensor(draw.image(rank, inputs * groups, 20), dtype)
    weight, bias = draw.tensor([*channels, *window], dtype), draw.tensor([outputs * groups], dtype)
    extra = [draw.randrange(step) * is_transposed for step in stride]
    return torch.convolution, x, weight, bias, stride, padding, dilation, is_transposed, extra, groups


@case
def products(draw):
    batch, dtype = draw.choice(([], [], [3], [2, 3])), draw.real()
    rows, inner, columns = (draw.choice(EDGES[:-5]) for _ in range(3))
    left = draw.tensor([*batch, rows, inner], dtype)
    if draw.flag():
        return torch.matmul, left, draw.tensor([*draw.broadcastable(batch), inner, columns], dtype)
    return F.linear, left, draw.tensor([columns, inner], dtype), draw.tensor([columns], dtype)


@case
def gemms(draw):
    """Large enough for tiles, for split sums and for a matrix times vectors."""
    dtype, batch = draw.real(), draw.choice((1, 1, 2, 5))
    few, many = draw.choice((1, 1, 2, 3, 8, 9)), draw.choice((64, 72, 127, 128, 129, 200, 256, 264, 520))
    rows, columns = draw.sample([draw.choice((few, draw.randint(60, 400))), many], 2)
    depth = draw.randint(
        1, draw.choice((1 << 22, 1 << 24, 1 << 27)) // (batch * max(rows, 16) * max(columns, 16)) + 1
    )
    depth = depth if draw.flag() else depth // 8 * 8 + 8
    # Both signs, so that the sums stay small and an element that is missed shows in 16 bits.
    left, right, addend = (
        draw.laid_out(torch.randint(-1, 2, sizes).to(dtype))
        for sizes in ([batch, rows, depth], [batch, depth, columns], draw.broadcastable([rows, columns]))
    )
    factors = {"beta": draw.choice((1, 1, 0, -2)), "alpha": draw.choice((1, 1, 0.5))}
    return draw.choice(
        (
            (torch.bmm, left, right),
            (lambda *given: torch.baddbmm(*given, **factors), addend, left, right),
            (lambda *given: torch.addmm(*given, **factors), addend, left[0], right[0]),
            (lambda *given: torch._addmm_activation(*given, **factors), addend, left[0], right[0]),
            (torch.mv, left[0], right[0, :, 0]),
        )
    )


@case
def implicit_gemms(draw):
    """Convolutions with enough channels for tiles."""
    rank, groups, dtype = draw.randint(1, 3), draw.choice((1, 1, 2)), draw.choice(REALS[:-1])
    channels, filters = (draw.choice((3, 16, 67, 72, 128, 130)) for _ in range(2))
    window, stride, dilation = ([draw.randint(1, most) for _ in range(rank)] for most in (3, 3, 2))
    padding = [draw.randint(0, 2) for _ in range(rank)]
    function, sizes = getattr(F, f"conv{rank}d"), [groups * filters, channels, *window]
    if draw.random() < 0.2:
        function, sizes = getattr(F, f"conv_transpose{rank}d"), [groups * channels, filters, *window]

    def convolve(*inputs):
        return function(*inputs, stride=stride, padding=padding, dilation=dilation, groups=groups)

    shapes = draw.image(rank, groups * channels, longest=30), sizes
    return convolve, *(draw.laid_out(torch.randint(-1, 2, shape).to(dtype)) for shape in shapes)


@case
def depthwise(draw):
    """Large enough for a thread to take a run of places."""
    rank, groups, dtype = draw.randint(1, 3), draw.choice((2, 5, 16, 48)), draw.real()
    channels, filters = draw.choice(((1, 1), (1, 1), (1, 2), (4, 4), (8, 8), (3, 6)))
    window, stride, dilation = (
        [draw.choice(each) for _ in range(rank)]
        for each in ((1, 2, 3, 3, 5, 7), (1, 1, 1, 2, 3), (1, 1, 1, 2))
    )
    padding = [draw.randint(0, size // 2) for size in window]
    sizes = [draw.randint(13, (3000, 60, 18)[rank - 1]) for _ in range(rank)]
    shapes = [draw.randint(1, 3), groups * channels, *sizes], [groups * filters, channels, *window]

    def convolve(x, weight):
        return torch.convolution(x, weight, None, stride, padding, dilation, False, [0] * rank, groups)

    return convolve, *(draw.laid_out(torch.randint(-1, 2, shape).to(dtype)) for shape in shapes)


def _attention_inputs(draw, dtype, batch, queries, keys):
    shared, repeats = draw.randint(1, 2), draw.choice((1, 1, 3))
    features = draw.choice((8, 20, 24, 64, 64, 80, 128, 160, 256))
    results = draw.choice((features, features, features, 32))
    sizes = (shared * repeats, queries, features), (shared, keys, features), (shared, keys, results)
    return [draw.tensor([*batch, *each], dtype) for each in sizes]


@case
def attention(draw):
    """Masks may hide whole tiles and whole rows."""
    queries, keys = (draw.choice((1, 3, 17, 64, 65, 130, 256, 300, 1100)) for _ in range(2))
    dtype = draw.choice(REALS[1:-1])
    query, key, value = _attention_inputs(draw, dtype, [draw.randint(1, 2)], queries, keys)
    is_causal, mask = draw.random() < 0.3, None
    if not is_causal and draw.random() < 0.7:
        sizes = [*draw.broadcastable(query.shape[:2]), draw.choice((queries, queries, 1)), keys]
        mask = draw.choice((torch.randn, torch.zeros))(sizes)
        for _ in range(draw.randint(0, 3)):
            rows, columns = (slice(*sorted(draw.randint(0, size) for _ in "ab")) for size in sizes[-2:])
            mask[..., draw.choice((rows, slice(None))), draw.choice((columns, slice(None)))] = -torch.inf
        mask = draw.laid_out(mask.to(dtype) if draw.flag() else mask > -1)

    def function(*inputs):
        return F.scaled_dot_product_attention(*inputs, is_causal=is_causal, enable_gqa=True)

    return function, query, key, value, mask


@case
def packed_attention(draw):
    """By the flash kernel's name, beside a mask on the CPU."""
    lengths = [[draw.choice((0, 1, 5, 64, 70, 200)) for _ in range(3)] + [draw.randint(1, 150)] for _ in "qk"]
    inputs = _attention_inputs(draw, draw.choice(REALS[2:4]), [], *map(sum, lengths))
    behind, ahead = (draw.choice((None, None, 0, 7, 100)) for _ in range(2))
    ends = [torch.tensor(each).cumsum(0) for each in lengths]
    rows, columns = (torch.arange(4).repeat_interleave(torch.tensor(each)) for each in lengths)
    gap = (torch.arange(len(columns)) - ends[1][columns]) - (torch.arange(len(rows)) - ends[0][rows])[:, None]
    mask = (rows[:, None] == columns) & (gap >= -(999 if behind is None else behind))
    mask &= gap <= (999 if ahead is None else ahead)

    def function(*inputs):
        if inputs[0].is_cpu:
            return F.scaled_dot_product_attention(*inputs, mask, enable_gqa=True)
        starts = (F.pad(each, (1, 0)).int().cuda() for each in ends)
        given = *(each.transpose(0, 1) for each in inputs), *starts, *map(max, lengths), 0, False, False
        flash = torch.ops.aten._flash_attention_forward
        return flash(*given, window_size_left=behind, window_size_right=ahead)[0].transpose(0, 1)

    return function, *inputs


@case
def gathers(draw):
    sizes = draw.shape(most=60_000)
    axis, x = draw.randrange(len(sizes)), draw.tensor(sizes, draw.choice((torch.float32, *INTEGERS)))
    count = draw.randint(1, 2 * sizes[axis])
    picks = draw.indices([count], sizes[axis], draw.choice((torch.int, torch.long)))
    return draw.choice(
        (
            (torch.index_select, x, axis, picks),
            (torch.gather, x, axis, draw.indices([draw.randint(1, size) for size in sizes], sizes[axis])),
            (lambda x, picks: x[(slice(None),) * axis + (picks - 1,)], x, picks),
            (lambda x, mask: x[mask], x, draw.tensor(sizes[: axis + 1], torch.bool)),
            (torch.take, x, draw.indices(sizes, x.numel())),
        )
    )


@case
def scatters(draw):
    sizes, dtype = draw.shape(most=60_000), draw.choice((torch.float32, torch.float64, *INTEGERS))
    axis = draw.randrange(len(sizes))
    x, values = draw.whole_numbers(sizes, dtype, False), draw.whole_numbers(sizes, dtype)
    rows, places = draw.indices([sizes[axis]], sizes[axis]), draw.indices(sizes, sizes[axis])
    return draw.choice(
        (
            (torch.Tensor.index_add_, x, axis, rows, values),
            (torch.Tensor.index_copy_, x, axis, torch.randperm(sizes[axis]), values),
            (torch.Tensor.index_fill_, x, axis, rows, 7),
            (torch.Tensor.scatter_add_, x, axis, places, values),
            (torch.scatter_reduce, x, axis, places, values, draw.choice(("amax", "mean"))),
            (torch.Tensor.index_put_, x, (draw.indices(sizes[:1], sizes[0]),), values, True),
        )
    )


@case
def embeddings(draw):
    rows, columns, count = (draw.choice(EDGES[1:-2]) for _ in range(3))
    table = draw.tensor([rows, columns], draw.choice((torch.float32, torch.float64)), False)
    words, mode = draw.indices([count, draw.randint(1, 9)], rows), draw.choice(("sum", "mean", "max"))
    if draw.flag():
        return lambda table, words: F.embedding(words, table, 1), table, words
    return lambda table, words: F.embedding_bag(words, table, mode=mode), table, words


@case
def orders(draw):
    sizes, falls = draw.shape(most=40_000), draw.flag()
    axis = draw.axis(sizes)
    count = draw.randint(1, sizes[axis])
    function = draw.choice(
        (
            lambda x: x.sort(dim=axis, descending=falls, stable=True),
            lambda x: x.detach().topk(count, axis, falls).values,
            lambda x: x.detach().kthvalue(count, axis).values,
            lambda x: x.detach().unique(return_inverse=True, return_counts=True),
            lambda x: x.nonzero(),
        )
    )
    return function, draw.tensor(sizes, draw.number())


@case
def sorts(draw):
    sizes = draw.shape(most=4000)
    axis = draw.axis(sizes)
    return lambda x: x.sort(dim=axis, stable=True), draw.tensor(sizes, draw.number())


@case
def scans(draw):
    sizes = draw.shape()
    function = draw.choice((torch.cumsum, torch.cummax, torch.logcumsumexp))
    dtype = draw.choice((torch.float32, torch.float64) if function is torch.logcumsumexp else INTEGERS)
    return function, draw.tensor(sizes, dtype), draw.axis(sizes)


@case
def lists(draw):
    shapes = [draw.shape(most=draw.choice((200, 40_000))) for _ in range(draw.choice((1, 5, 40)))]
    dtype, is_plain = draw.real(), draw.flag()

    def some():
        return [torch.randn(s).to(dtype) if is_plain else draw.tensor(s, dtype, False) for s in shapes]

    return draw.choice(
        (
            (torch._foreach_lerp_, some(), some(), 0.25),
            (torch._foreach_mul, some(), [draw.random() for _ in shapes]),
            (torch._foreach_addcmul_, some(), some(), some()),
            (torch._foreach_norm, some()),
        )
    )
