"""Runs generated kernels as a user's CUDA code runs on the virtual GPU, where `--check` sees every access.

    torchport run --driver host --check --warp 64 on_executor.py [all | drawn ARGUMENTS_OF_FUZZ]

A rehearsal collects the kernels, which are then compiled as one file, with the `hip` driver's prelude.
"""

import ctypes
import dataclasses
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from torchport.drivers import hip, host
from torchport.kernels.target import Target, source_file
from torchport.settings import Settings

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
PRELUDE = Path(hip.__file__).with_name("prelude.inc").read_text()


class Executor:
    def __init__(self, target_load):
        self.sources, self._entries, self._library, self._target_load = [], {}, None, target_load

    def load(self, target, name, defines, source, pointers, cooperates):
        """Stands for Target.load. The host driver calls what it answers."""
        if (defines, source) not in self._entries:
            assert not self._library, f"the rehearsal did not meet {name}"
            on_cpu = Entry(self._target_load(target, name, defines, source, pointers, cooperates))
            number = len(self.sources)
            self.sources.append(as_cuda(number, name, defines, source, pointers))
            self._entries[defines, source] = Entry(partial(self._launch, number, on_cpu))
        return ctypes.cast(self._entries[defines, source], ctypes.c_void_p).value

    def build(self, folder, lanes):
        from torchport.extensions.toolkit import Toolkit

        shuffles = f"#define TP_LANES {lanes}\n#define __shfl_xor(...) __shfl_xor_sync(~0ull, __VA_ARGS__)\n"
        Path(folder, "kernels.cu").write_text(shuffles + PRELUDE + "".join(self.sources))
        nvcc = Toolkit.for_installed_torch("host").home / "bin" / "nvcc"
        subprocess.run([nvcc, "-shared", "kernels.cu", "-o", "kernels.so"], cwd=folder, check=True)
        self._library = ctypes.CDLL(str(Path(folder, "kernels.so")))

    def _launch(self, number, on_cpu, pointers, parameters, items, run_group):
        if self._library:
            launch = getattr(self._library, f"launch_{number}")
            launch(ctypes.c_void_p(pointers), ctypes.c_void_p(parameters), ctypes.c_int64(items))
        else:  # later plans may depend on the results
            on_cpu(pointers, parameters, items, run_group)


def as_cuda(number, name, defines, source, pointers):
    text = (defines + source_file("dialect.inc") + source).replace(f"void {name}(", f"void {name}_{number}(")
    arguments = "".join(f"pointers[{index}], " for index in range(pointers))
    forgotten = "".join(f"#undef {macro}\n" for macro in sorted(set(re.findall(r"#define (\w+)", text))))
    return f"""namespace kernel_{number} {{
{text}
extern "C" void launch_{number}(char** pointers, Parameters* parameters, i64 items) {{
  {name}_{number}<<<items / TP_THREADS, TP_THREADS>>>({arguments}*parameters);
}}
}}
{forgotten}"""


def cases(takes_all):
    """Without `all`, those with edges, straddled rows and local memory, and one of each other generator."""
    import torch

    from kernels.in_process import (
        checks,
        test_attention,
        test_detection,
        test_gemm,
        test_indexing,
        test_layers,
        test_layouts,
        test_libraries,
        test_low_precision,
        test_solvers,
    )

    edges = ["unaligned output", "column on odd rows", "slice", "transposed input", "odd transpose"]
    yield from (
        partial(test_layouts.test_elementwise, n) for n in (test_layouts.ELEMENTWISE if takes_all else edges)
    )
    for name in test_layouts.REDUCED if takes_all else ["columns", "outer and inner"]:
        yield partial(test_layouts.test_reductions, name)
    yield partial(test_layouts.test_softmax, (9, 4096), 1, checks.F32)
    yield partial(test_layouts.test_layer_and_rms_norm, 70, 264, checks.BF16)
    yield test_indexing.test_embedding
    yield test_solvers.test_each_kernel_across_tiles
    yield test_detection.test_nms
    yield partial(test_attention.test_attention, 70, 91, 2, checks.BF16, True, 2)
    yield partial(
        checks.agrees,
        lambda *lists: torch._foreach_add(*lists),
        *([checks.randn(n) for n in (4099, 1)] for _ in "ab"),
    )
    yield test_low_precision.test_a_group_sees_nothing_of_its_neighbours
    yield partial(test_layers.test_recurrent_layers, torch.nn.GRU, True, 6, checks.BF16)
    yield partial(test_libraries.test_direct_convolution_in_runs, "depthwise", False)
    if takes_all:
        yield partial(test_libraries.test_direct_convolution_in_runs, "small groups", True)
        yield partial(test_libraries.test_direct_convolution_in_runs, "dilated", False)
        yield partial(test_attention.test_tiles_that_a_mask_hides_are_never_read, -torch.inf)
        yield test_attention.test_flash_attention_over_packed_sequences_with_a_window
        yield partial(test_attention.test_few_positions_of_one_kind_split_the_others, 1, 2500)
        yield partial(test_gemm.test_tiles_and_their_edges, checks.BF16, False, (True, False))
        yield partial(test_gemm.test_convolution_as_an_implicit_gemm, "strided", checks.BF16)
        yield partial(test_layers.test_recurrent_layers, torch.nn.LSTM, False, 136, checks.F32)
        yield partial(test_indexing.test_sorting_rows_of_several_tiles, (3, 7000))
        for cut in ("rows", "columns"):
            yield partial(test_low_precision.test_grouped_products_and_their_gradients, cut, checks.BF16)
        yield partial(test_low_precision.test_int8_weights, 11, 37, checks.F16)
        yield from (partial(test_low_precision.test_int4_weights, rows, 4, 64) for rows in (11, 40))
        for memory_format in (torch.contiguous_format, torch.channels_last):
            yield partial(test_layouts.test_batch_and_group_norm, memory_format, 7, checks.BF16)
            yield partial(test_layouts.test_pooling, memory_format)
        yield partial(test_layouts.test_softmax, (2, 20011), 1, checks.F32)
        yield test_layouts.test_sort_and_scan
        yield partial(test_solvers.test_cholesky, checks.F32, 70, 64)
        yield partial(test_solvers.test_solves_by_lu, checks.F32, 70, 64)
        yield test_detection.test_aligned_regions_of_whole_images_are_average_pools
        yield test_detection.test_deformable_convolution_without_offsets_is_plain
        yield partial(test_indexing.test_colliding_updates, checks.F32)
        yield partial(test_libraries.test_convolution, "grouped", False)
        yield partial(test_layers.test_embedding_bags, "max", checks.F32)
        yield partial(test_layers.test_a_key_that_most_values_have, 2048)
        yield partial(test_layers.test_ctc_loss, True)
        yield partial(test_layers.test_grid_sample, "bicubic", "reflection")
        yield partial(test_layers.test_resizing, (7, 61), "bicubic", True)
        yield partial(test_attention.test_attention, 1, 300, 2, checks.F32, False, 2)


def run_cases(kind="", *arguments):
    if kind == "drawn":
        import fuzz

        return fuzz.main(arguments)
    for case in cases(kind == "all"):
        case()
    return 0


def main():
    executor = Executor(Target.load)
    sys.path.insert(0, str(Path(__file__).parents[1]))
    Target.load = lambda *arguments: executor.load(*arguments)
    running_kernels = dataclasses.replace(host.capabilities(Settings("host")), runs_kernels=True)
    with mock.patch.object(host, "capabilities", return_value=running_kernels):
        import torch

        run_cases(*sys.argv[1:])
        with tempfile.TemporaryDirectory() as folder:
            executor.build(folder, torch.cuda.get_device_properties().warp_size)
            status = run_cases(*sys.argv[1:])
    print(f"{len(executor.sources)} kernels ran as CUDA code")
    return status


if __name__ == "__main__":
    sys.exit(main())
