"""What PyTorch's schemas do not say about its operators on a GPU. Names have no `aten::` or overload."""

from enum import Enum, auto
from typing import NamedTuple


class Waits(Enum):
    """When the operator, on hardware, makes the CPU wait for its stream."""

    NEVER = auto()
    ALWAYS = auto()
    FOR_INDICES = auto()
    WITHOUT_OUTPUT_SIZE = auto()


class Widens(Enum):
    """See Note [Widening]."""

    NEVER = auto()
    IF_FASTER = auto()
    ALWAYS = auto()


class Traits(NamedTuple):
    """Of one operator's CPU route. Its fields are explained in dispatch/csrc/operator.h."""

    on_cpu: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    indexed: tuple[str, ...] = ()
    cpu_scalars: bool = True
    waits: Waits = Waits.NEVER
    widens: Widens = Widens.NEVER
    half_to_float: bool = False


def _each(names: str, *arguments: str) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(names.split(), arguments)


# With their overloads. The runtime's own functions serve them: see dispatch/csrc/backend.cpp.
RUNTIME = set(
    """empty.memory_format empty_strided _efficientzerotensor resize_ set_
    set_.source_Storage_storage_offset record_stream copy_ _copy_from_and_resize _local_scalar_dense
    as_strided view _reshape_alias _fused_sdp_choice""".split()
)

# Their CPU kernels touch only metadata.
METADATA_ONLY = {"view_as_real", "view_as_complex", "unfold", "is_set_to", "set_", "_nested_view_from_buffer"}

# Their sparse and nested kernels only take tensors apart, put them together or call other operators.
ANY_DEVICE_IN_OTHER_LAYOUTS = set(
    """copy_ _to_copy copy_sparse_to_sparse_ clone empty empty_like zeros detach alias is_pinned _pin_memory
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors _coalesced_ is_coalesced _nnz
    sparse_dim dense_dim _dimI _dimV indices _indices values _values crow_indices col_indices ccol_indices
    row_indices sparse_resize_ sparse_resize_and_clear_ resize_as_sparse_ resize_ unbind is_same_size
    _nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets""".split()
)

# With their overloads, by layout. PyTorch runs one function for them on every device, which calls other
# operators. Where there are kernels, those then stay on the device.
_OF_EACH_VALUE = """abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf
isnan isneginf isposinf log1p neg rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh trunc"""
_IN_BOTH_LAYOUTS = [
    *(name + form for name in _OF_EACH_VALUE.split() for form in ("", "_", ".out")),
    *"""add.Tensor add_.Tensor mul.Tensor mul_.Tensor sum sum.dim_IntList threshold_backward
    threshold_backward.grad_input zero_ _to_dense _to_sparse.sparse_dim""".split(),
]
_TO_SPARSE = "_to_sparse _to_sparse.sparse_dim _to_sparse_csr _to_sparse_csc".split()
ANY_DEVICE_IF_SPARSE = {
    "": {*_TO_SPARSE, "_to_sparse_bsr", "_to_sparse_bsc"},
    "Sparse": {
        *_IN_BOTH_LAYOUTS,
        *_TO_SPARSE,
        *"""_sparse_broadcast_to any cat div.Tensor div.Tensor_mode div.out div.out_mode div_.Tensor
        div_.Tensor_mode mv nan_to_num nan_to_num.out nan_to_num_ narrow_copy native_norm
        native_norm.ScalarOpt_dim_dtype norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype permute pow.Tensor_Scalar
        pow.Tensor_Scalar_out sub.Tensor sub.out sub_.Tensor unsqueeze view_as_complex
        view_as_real""".split(),
    },
    "SparseCsr": {
        *_IN_BOTH_LAYOUTS,
        *"_conj_physical angle angle.out fill_.Scalar mul.Scalar mul_.Scalar normal_ sparse_mask".split(),
    },
}

# PyTorch has no GPU kernel for these.
CPU_ONLY = set(
    """histogram _histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors _add_relu
    _add_relu_ _spdiags _upsample_lanczos2d_aa _upsample_lanczos2d_aa_backward slow_conv3d_forward to_mkldnn
    mkldnn_rnn_layer mkldnn_rnn_layer_backward _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward _convert_weight_to_int4pack_for_cpu
    _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit _dyn_quant_pack_4bit_weight
    _sparse_mm_reduce_impl _sparse_mm_reduce_impl_backward _upsample_inter_area2d
    _upsample_inter_area2d_backward""".split()
)

# Composites that would choose a vendor's kernel because the device is "cuda".
WHOLE_ON_CPU = {"convolution", "_convolution", "convolution_backward"}

# Composites that would call an XPU kernel past the dispatcher, where a wheel has no place for ours.
CHECKED_ON_CPU = {"_validate_sparse_coo_tensor_args"}

# Arguments that may be CPU tensors of any size.
ON_CPU = {
    **_each("index _index_put_impl_", "indices"),
    **_each("_ctc_loss _ctc_loss_backward", "input_lengths", "target_lengths"),
    **_each("_nested_from_padded", "cpu_nested_shape_example"),
    **_each("_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_", "lr"),
}

# Unlike elementwise operators, these refuse even a CPU tensor with no dimensions.
NO_CPU_SCALARS = set(
    """mm addmm addmm_ bmm baddbmm addmv addbmm dot vdot cat equal gather scatter scatter_ scatter_add
    scatter_add_ index_select index_add index_add_ index_copy index_copy_ take put_ masked_select
    nll_loss_forward native_layer_norm convolution clamp clamp_ _scaled_mm _scaled_mm_v2""".split()
)

# Arguments that are written although the schema does not say so.
WRITTEN = _each(
    """native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm_update_stats batch_norm_gather_stats
    batch_norm_gather_stats_with_counts""",
    "running_mean",
    "running_var",
)

# Arguments of which only the elements that another tensor picks are touched.
INDEXED = _each(
    """index _index_put_impl_ index_select index_add_ index_copy_ index_fill_ index_reduce_ gather take put_
    scatter_ scatter_add_ scatter_reduce_ masked_fill_ masked_scatter_ masked_select""",
    "self",
) | _each("_embedding_bag _embedding_bag_forward_only", "weight")

# On hardware these read a count or a verdict back from the device.
WAITS = {
    **dict.fromkeys(
        """nonzero masked_select equal bincount _unique _unique2 unique_dim unique_consecutive
        unique_dim_consecutive _ctc_loss linalg_eig _linalg_eigvals linalg_lstsq""".split(),
        Waits.ALWAYS,
    ),
    "index": Waits.FOR_INDICES,
    "_index_put_impl_": Waits.FOR_INDICES,
    "repeat_interleave": Waits.WITHOUT_OUTPUT_SIZE,
}

# With their overloads. See Note [Widening] in dispatch/csrc/operator.cpp.
SLOW_IN_16_BITS = {"mm", "addmm", "bmm", "baddbmm", *WHOLE_ON_CPU}
LACK_16_BITS_IF_SPARSE = {"mm", "addmm", "addmv", "sparse_sampled_addmm", "_sparse_sparse_matmul"}
LACK_16_BITS = set(
    """avg_pool3d avg_pool3d_backward _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward
    _upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward multi_margin_loss multi_margin_loss_backward
    multilabel_margin_loss_forward multilabel_margin_loss_backward""".split()
)

SOFTMAXES = ("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data")
