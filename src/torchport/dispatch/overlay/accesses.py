"""What `--check` must know of PyTorch's own kernels, beyond their schemas. Names have no overload."""

from collections.abc import Iterable

from torchport.dispatch import traits


def _aten(names: Iterable[str]) -> set[str]:
    return {f"aten::{name}" for name in names}


def _by_aten_name(table: dict[str, tuple[str, ...]]) -> dict[str, set[str]]:
    return {f"aten::{name}": set(arguments) for name, arguments in table.items()}


# They have a kernel for the device, which touches no tensor's bytes.
UNTOUCHING = _aten(
    [
        *traits.METADATA_ONLY,
        "record_stream",
        "_fused_sdp_choice",
        "_use_cudnn_ctc_loss",
        "_use_miopen_ctc_loss",
    ]
)

# The CPU waits for their stream, and PyTorch does not always trace that.
WAITING = _aten(name for name, when in traits.WAITS.items() if when is traits.Waits.ALWAYS) | {
    "c10d::barrier"
}

# A collective's outputs are known by their names. A broadcast and a reduce write on some ranks only, so
# they count as reads.
WRITTEN = _by_aten_name(traits.WRITTEN) | {
    f"c10d::{name}": {"tensors"}
    for name in ("allreduce_", "allreduce_coalesced_", "recv_", "recv_any_source_")
}

INDEXED = _by_aten_name(traits.INDEXED)
