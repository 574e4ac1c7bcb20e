"""What each operator does with its arguments' values, for `uninitialized`. Names have no overload."""

import torch

from torchport.dispatch import traits

# As Role in csrc/unwritten_reads.cpp.
_COMPUTED, _PICKED, _MOVED, _IGNORED, _OPAQUE = "cpm-?"

# With their forms in place. Each only copies the values of these arguments.
_MOVES = set(
    """cat index index_select gather take masked_select flip roll where _index_put_impl index_copy index_fill
    scatter put masked_fill masked_scatter""".split()
)
_MOVED_ARGUMENTS = {"self", "other", "tensors", "values", "value", "source", "src"}

# They write all of `self`, whatever it held. So do the random operators.
_OVERWRITES = {"fill_", "zero_"}

# They copy too, or only ask for a shape. Their results count as written.
_NO_READS = set(
    """tril triu pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle im2col narrow_copy
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    _stack _chunk_cat split_with_sizes_copy _pack_padded_sequence _nested_from_padded
    _nested_tensor_from_mask _padded_dense_to_jagged_forward _jagged_to_padded_dense_forward""".split()
)

# They read a triangle, a diagonal, or what offsets, lengths or a grid pick.
_READ_IN_PART = set(
    """cholesky linalg_cholesky_ex cholesky_inverse _cholesky_solve_helper _linalg_eigh triangular_solve
    linalg_solve_triangular linalg_ldl_factor_ex linalg_ldl_solve linalg_householder_product ormqr trace
    grid_sampler_2d grid_sampler_3d nll_loss_forward nll_loss2d_forward _ctc_loss segment_reduce _grouped_mm
    _scaled_grouped_mm _scaled_grouped_mm_v2 _scaled_mm _scaled_mm_v2 _flash_attention_forward
    _efficient_attention_forward _cudnn_attention_forward _masked_softmax""".split()
)


def roles(op: str, overload: str) -> str:
    """A letter for each argument."""
    arguments = torch._C._get_schema(op, overload).arguments
    if not op.startswith("aten::"):  # a library's schema often leaves out what it writes
        return _OPAQUE * len(arguments)
    name = op.removeprefix("aten::")
    plain = name.removesuffix("_")
    names = [argument.name for argument in arguments]
    tags = getattr(getattr(torch.ops.aten, name), overload or "default").tags
    overwrites = name in _OVERWRITES or torch.Tag.nondeterministic_seeded in tags

    def role(position: int, argument: torch.Argument) -> str:
        is_written = bool(argument.alias_info and argument.alias_info.is_write)
        if plain in _NO_READS or (is_written and (position or overwrites or argument.kwarg_only)):
            return _IGNORED
        if "backward" in name and position:  # the forward pass has read them, or they only give a shape
            return _IGNORED
        if plain in _MOVES and "reduce" not in names and argument.name in _MOVED_ARGUMENTS:
            return _MOVED
        is_picked = plain in _READ_IN_PART or argument.name in traits.INDEXED.get(name, ())
        return _PICKED if is_picked else _COMPUTED

    return "".join(role(*each) for each in enumerate(arguments))
