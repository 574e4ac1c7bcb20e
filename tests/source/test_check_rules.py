"""Each fault beside a sound version."""

import pytest

TORCH = "#include <torch/extension.h>\n"
STREAM = "at::cuda::getCurrentCUDAStream()"
DYNAMIC = "cudaFuncAttributeMaxDynamicSharedMemorySize"


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        ("int tid = threadIdx.x; int wid = tid / 32;", ["warp-size"]),
        ("if (threadIdx.x % 32 == 0) p[0] = 1;", ["warp-size"]),
        ("int i = threadIdx.x & (kWarp - 1);", ["warp-size"]),
        ("int warps = blockDim.x >> 5;", ["warp-size"]),
        ("for (int o = kWarp / 2; o > 0; o >>= 1) v += __shfl_down(v, o);", ["warp-size"]),
        ("v += __shfl_xor(v, 16) + __shfl_xor(v, 8);", ["warp-size"]),
        ("for (int o = 16; o > 0; o >>= 1) v += __shfl_down(v, o, 32);", []),
        ("for (int o = 16; o > 0; o >>= 1) v += p[o];", []),
        ("int row = threadIdx.x / 32, column = threadIdx.x % 32;", []),
        ("tile[threadIdx.x / 32][threadIdx.x % 32] = 0;", []),
        ("p[threadIdx.x >> 5] |= 1u << (threadIdx.x & 31);", []),
        ("auto warp = cg::tiled_partition<32>(block); int lane = threadIdx.x % 32;", []),
        ("int l = threadIdx.x & 31;", ["warp-size"]),
        ("p[threadIdx.x / 32] = v;", ["warp-size"]),
        ("v = __popcll(__ballot(v) & ((1u << lane) - 1));", ["warp-mask"]),
        ("v = __shfl_sync(kAll, v, 0);", ["warp-mask"]),
        ("v = __any_sync(0xffffffffull, v);", ["warp-mask"]),
        ("uint32_t m = p[0]; __syncwarp(m);", ["warp-mask"]),
        ("auto b = __ballot(v); v = __popc(b);", ["warp-mask"]),
        ("auto b = __ballot_sync(~0ull, v); v = __popcll(b);", []),
        ("int any = __ballot(v) != 0; __syncwarp();", []),
        ('asm("mov.u32 %0, %%laneid;" : "=r"(v));', ["inline-ptx"]),
        ('asm volatile("s_waitcnt vmcnt(0)"); asm("// note");', []),
        ("__nanosleep(1);", ["unsupported-api"]),
        ("v = umin(v, 1);", ["unsupported-api"]),
        ("int umin = 1; v = umin + s.__dp4a;", []),
        ("child<<<1, 1>>>();", ["unsupported-api"]),
        ("if (__CUDA_ARCH__ > 700) v = 1;", ["arch-guard"]),
        ("v = max(1.5f, 2.5f);", []),
        ("atomicAdd(reinterpret_cast<__half2*>(p) + v, x);", ["unsupported-api"]),
        ("auto* q = (nv_bfloat16*)p; atomicAdd(&q[v], x);", ["unsupported-api"]),
        ("__shared__ float4 sums[4]; atomicAdd(sums + 1, x);", ["unsupported-api"]),
        ("float4* q = f(); atomicAdd(&q[v].x, 1.f); atomicAdd(&q->y, 1.f); atomicAdd((float*)q, 1.f);", []),
        ("cudaGridDependencySynchronize();", ["unsupported-api"]),
        ("__shared__ float a[kWarp][256]; __shared__ half2 b[8193];", ["hardware-limit"]),
        ("__shared__ float a[kWarp][512]; __shared__ T b[99999];", []),
        ("__nv_fp8_e4m3 a(v), b = __nv_fp8_e4m3(v);", ["hardware-limit"]),
        ("p[threadIdx.x / warpSize] = v < warpSize;", []),
        ("if(v) p[v / warpSize] = __shfl_xor(v<0, 1, warpSize);", []),
        ("v = sum<warpSize>(v);", ["warp-size"]),
    ],
)
def test_device_code(workspace, body, rules):
    header = {"h.cuh": "constexpr int kWarp = 32;\nconstexpr unsigned kAll = 0xffffffff;\n"}
    text = f'#include "h.cuh"\n__global__ void k(int* p, int v) {{\n{body}\n}}\n'
    assert workspace.findings(text, beside=header) == [(rule, 3) for rule in rules]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#include <mma.h>\nusing namespace nvcuda;\n", [("unsupported-api", 1), ("unsupported-api", 2)]),
        ("#include <cutlass/a.h>\n#include <cutlass/b.h>\n", [("unsupported-api", 1)]),
        ("#ifndef USE_ROCM\n#include <mma.h>\n#endif\n", []),
        ("__device__ int __dp4a(int a) { return a; }\n__device__ int f() { return __dp4a(1); }\n", []),
        ("void f() { cudnnSetTensor4dDescriptor(d, f, t, 1, 1, 1, 1); }\n", [("unsupported-api", 1)]),
        ("float f(float x) { return max(x, 0); }\n", [("unsupported-api", 1)]),
        ("using namespace std;\nfloat f(float x) { return max(x, 0.f); }\n", []),
        ('void f() { asm volatile("pause"); }\n', []),
        ('#define FENCE() asm volatile("membar.gl;")\n', [("inline-ptx", 1)]),
        ('#if __CUDA_ARCH__ >= 800\n__device__ void f() { asm("trap;"); }\n#endif\n', [("arch-guard", 1)]),
        ("#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600\n#endif\n", []),
        ("#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ < 600 || CUDA_VERSION < 8000)\n#endif\n", []),
        ("#if A\n#elif CUDNN_VERSION >= 8000\n#endif\n", [("version-guard", 2)]),
        ("#ifdef USE_ROCM\n#elif CUDA_VERSION >= 11000\n#endif\n", []),
        ("#if __CUDA_ARCH__ >= 800\n#elif defined(__gfx90a__)\n#endif\n", []),
        ("#if __CUDA_ARCH__ > 700 && CUDA_VERSION > 1\n#endif\n", [("arch-guard", 1), ("version-guard", 1)]),
        ("#include <cuda/std/array>\n", [("unsupported-api", 1)]),
        ("bool f() { return prop.major >= 8; }\n", [("arch-guard", 1)]),
        (
            "#ifdef USE_ROCM\n#define WARP_SIZE 64\n#else\n#define WARP_SIZE 32\n#endif\n"
            "__device__ int lane() { return threadIdx.x % WARP_SIZE; }\n",
            [],
        ),
        ("long f(int a, size_t n) { return min(4 * n, 9); }\n", [("unsupported-api", 1)]),
        ("const long kMost = 9;\nint f(int a, long n) { return min(a, kMost) + min(int(n), a); }\n", []),
        ("__global__ void __cluster_dims__(2, 1, 1) k() {}\n", [("unsupported-api", 1)]),
        (
            "__device__ void atomicAdd(half* p, half v) {}\n"
            "__device__ void f(half* p) { atomicAdd(p, *p); }\n",
            [],
        ),
        (
            f"void f() {{ cudaFuncSetAttribute(k, {DYNAMIC}, 20000 * sizeof(float)); }}\n",
            [("hardware-limit", 1)],
        ),
        (
            f"void f() {{ if (p.sharedMemPerBlockOptin > 1e5) "
            f"cudaFuncSetAttribute(k, {DYNAMIC}, 99000); }}\n",
            [],
        ),
        ("void f() {\nk<<<1, 1, 65536>>>();\nk<<<1, 1, 96 << 10>>>(); }\n", [("hardware-limit", 3)]),
        ("void f() { k<<<1 << 22, 1024>>>(); }\n", [("hardware-limit", 1)]),
        (
            "#define UP(v, m) __shfl_up_sync((m), v, 1)\n#define TWICE(m, v) UP(UP(v, m), m)\n"
            "__device__ int f(int v) {\nreturn TWICE(~0u, v)\n+ UP(v, ~0ull); }\n",
            [("warp-mask", 4)],
        ),
        (
            "#ifdef USE_ROCM\n#define W warpSize\n#else\n#define W 32\n#endif\n#define WARPS (256 / W)\n"
            "__global__ void k(int* p) {\n__shared__ int s[WARPS];\nconstexpr int n = W;\n"
            "s[p[0] / W] = W; }\n"
            "void f() { k<<<1, W>>>(0); }\nint g() { return props.warpSize; }\n",
            [("warp-size", 8), ("warp-size", 9), ("warp-size", 11)],
        ),
        (
            "#ifdef __gfx90a__\nconstexpr int kLanes = 64;\n#else\nconstexpr int kLanes = 32;\n#endif\n"
            "constexpr int kThreads = 4 * kLanes;\n__global__ void k() { __shared__ int s[kThreads]; }\n"
            "void f() { k<<<1, kThreads>>>(); }\n",
            [("warp-size", 8)],
        ),
        (
            "#if __CUDA_ARCH__ >= 700\n__device__ int f(int v) { return __shfl_sync(~0u, v, 0); }\n"
            "#else\n__device__ int f(int v) { return v; }\n#endif\n",
            [("arch-guard", 1)],
        ),
    ],
)
def test_whole_files(workspace, text, expected):
    assert workspace.findings(text) == expected


@pytest.mark.parametrize(
    ("switch", "test", "rules"),
    [
        ("#ifndef __HIP_PLATFORM_AMD__\n#define PTX\n#endif", "ifdef PTX", []),
        ("#ifdef USE_ROCM\n#define PTX 0\n#else\n#define PTX 1\n#endif", "if PTX", []),
        ("#ifdef USE_ROCM\n#define PLAIN\n#endif", "ifndef PLAIN", []),
        ("#define PTX", "ifdef PTX", ["inline-ptx"]),
        ("", "ifdef PTX", ["inline-ptx"]),
    ],
)
def test_a_switch_that_a_header_sets_for_each_platform(workspace, switch, test, rules):
    text = f'#include "h.h"\n#{test}\n__device__ void f() {{ asm("trap;"); }}\n#endif\n'
    assert workspace.findings(text, beside={"h.h": switch + "\n"}) == [(rule, 3) for rule in rules]


@pytest.mark.parametrize(
    ("body", "rules"),
    [
        ("c10::DeviceGuard g(x.device()); k<<<1, 1, 0, nullptr>>>();", ["default-stream"]),
        ("cudaMemsetAsync(p, 0, 4);", ["default-stream"]),
        (
            "ON_DEVICE(x); cudaStream_t s{}; k<<<1, 1, 0, s>>>(); cudaStreamSynchronize(s);",
            ["default-stream"],
        ),
        (
            "auto s = at::cuda::getDefaultCUDAStream(); cudaMemsetAsync(p, 0, 4, s.stream());",
            ["default-stream"],
        ),
        (f"ON_DEVICE(x); cudaStream_t s = 0; if (on) s = {STREAM}; k<<<1, 1, 0, s>>>();", []),
        ("ON_DEVICE(x); cudaStream_t s = 0; cudaStreamCreate(&s); k<<<1, 1, 0, s>>>();", []),
        ("ON_DEVICE(x); cudaStream_t s = 0; choose(s); k<<<1, 1, 0, s>>>();", []),
        ("hipLaunchKernelGGL(k, 1, 1, 0, 0);", ["default-stream", "missing-guard"]),
        (f"AT_DISPATCH(x, [&] {{ k<<<1, 1, 0, {STREAM}>>>(); }});", ["missing-guard"]),
        ("LAUNCH(k);", ["missing-guard"]),
        ("ON_DEVICE(x); k<<<CONFIG>>>();", []),
        (f"cudaSetDevice(x.get_device()); k<<<1, 1, 0, {STREAM}>>>();", []),
    ],
)
def test_extensions(workspace, body, rules):
    macros = (
        "#define ON_DEVICE(x) at::cuda::OptionalCUDAGuard g(x)\n#define LAUNCH(k) k<<<1, 1, 0, "
        f"{STREAM}>>>()\n"
    )
    assert workspace.findings(f"{TORCH}{macros}void f(at::Tensor x) {{ {body} }}\n") == [
        (rule, 4) for rule in rules
    ]


@pytest.mark.parametrize(
    ("caller", "rules"),
    [
        ("void op(at::Tensor x) { launch(); }", ["default-stream", "missing-guard"]),
        ("void op(at::Tensor x) { c10::cuda::CUDAGuard g(x.device()); launch(); }", ["default-stream"]),
        (
            "REGISTER_IMPL(key, launch);\nvoid op(at::Tensor x) { at::DeviceGuard g(d); key(); }",
            ["default-stream"],
        ),
        ("void op(at::Tensor x) {}", []),
    ],
)
def test_callers_in_other_files_count(workspace, caller, rules):
    found = workspace.findings("void launch() { k<<<1, 1>>>(); }\n", beside={"bind.cpp": TORCH + caller})
    assert found == [(rule, 1) for rule in rules]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fast = torch.cuda.get_device_capability() >= (9, 0)", [("arch-guard", 1)]),
        (
            "a, b = torch.cuda.get_device_capability(0)\nsm = a * 10 + b\nif sm == 90: pass",
            [("arch-guard", 3)],
        ),
        ("p = torch.cuda.get_device_properties(0)\nif p.major < 8: pass", [("arch-guard", 2)]),
        ("ok = not torch.version.hip and torch.cuda.get_device_capability()[0] > 8", []),
        ("def f():\n  if is_rocm():\n    return\n  return get_device_capability() > (8, 0)", []),
        ("print(torch.cuda.get_device_capability())  # get_device_capability() > 8", []),
        ("major = torch.version.cuda.split('.')[0]", [("version-guard", 1)]),
        ("v = torch.version.cuda\nif torch.cuda.is_available():\n  parse(v)", [("version-guard", 3)]),
        ("new = torch.version.cuda >= '12'", [("version-guard", 1)]),
        ("if torch.version.cuda is not None:\n  float(torch.version.cuda)", []),
        ("v = torch.version.cuda\nif not v:\n  raise OSError\nv.split('.')", []),
        ("try:\n  torch.version.cuda.split()\nexcept AttributeError:\n  pass", []),
        ("print(f'{torch.version.cuda}')", []),
        (
            "flags = {'nvcc': ['-O3', '--use_fast_math', '-gencode=arch=compute_80']}",
            [("unsupported-api", 1)],
        ),
        ("flags = [f'-arch=sm_{n}']", [("unsupported-api", 1)]),
        ("if torch.version.hip is None:\n  nvcc += ['-Xptxas']", []),
        ("def flags():\n  return ['-lineinfo']\nnvcc = [] if IS_HIP else flags()", []),
        ("nvcc = [f for f in given if not f.startswith('-ccbin')]", []),
        ("import torch\nprint torch.version.cuda", [("bad-input", 2)]),
        (
            "sms = ['-gencode=x']\nsms.append('-Xptxas')\nmore = sms + []\nif not IS_HIP:\n"
            "  nvcc.extend(more)",
            [],
        ),
        ("sms = ['-gencode=x']\nif not IS_HIP:\n  print(sms)\nbuild(sms)", [("unsupported-api", 1)]),
        ("import os, cupy as cp\nfrom numba import cuda, njit", [("nvidia-only", 1), ("nvidia-only", 2)]),
        ("from numba import njit\nfrom torch import cuda\nfrom . import nvidia", []),
        (
            "try:\n  import pynvml\nexcept ImportError:\n  pass\n"
            "if is_te_available():\n  import transformer_engine",
            [],
        ),
        ("if torch.cuda.is_available():\n  import tensorrt", [("nvidia-only", 2)]),
        ("line = f'nvidia-smi -i {n}'\nrun(line.split())\nprint('nvidia-smi')", [("nvidia-only", 2)]),
        ("if shutil.which('nvidia-smi'):\n  os.system('nvidia-smi')", []),
        ("y = tl.inline_asm_elementwise(asm='ex2.approx.f32 $0, $1;')", [("nvidia-only", 1)]),
        ("y = tl.inline_asm_elementwise('v_exp_f32 $0, $1')\ntl.extra.cuda.smid()", [("nvidia-only", 2)]),
        ("x.to(torch.float8_e4m3fn)\nsizes = {torch.float8_e5m2: 1}", [("nvidia-only", 1)]),
        ("sdpa_kernel([B.CUDNN_ATTENTION])\nsdpa_kernel([B.CUDNN_ATTENTION, B.MATH])", [("nvidia-only", 1)]),
        ("name = torch.cuda.get_device_name().lower()\nif 'a100' in name: pass", [("nvidia-only", 2)]),
    ],
)
def test_python(workspace, text, expected):
    assert workspace.findings(text + "\n", name="setup.py") == expected


@pytest.mark.parametrize(("others", "rules"), [({}, []), ({"other.cu": '#include "k.cuh"\n'}, ["warp-mask"])])
def test_a_shim_counts_if_every_source_that_includes_the_header_has_it(workspace, others, rules):
    beside = {
        "compat.h": "#ifdef USE_ROCM\n#define __any_sync(mask, v) __any(v)\n#endif\n",
        "main.cu": '#include "compat.h"\n#include "k.cuh"\n',
    }
    found = workspace.findings(
        "__device__ int f(int v) { return __any_sync(~0u, v); }\n", "k.cuh", beside | others
    )
    assert found == [(rule, 1) for rule in rules]


INLINE = r'''
head = """
__device__ void f() {
  printf("a\\n"); asm("trap;");
  asm("exit;");  // torchport: ignore
}
"""
body = ("__global__ void k(int v) {\n"
        "  v++;\n  v++;\n"
        f"  __syncwarp(0xffffffff); v = {size};\n"
        "}")
load_inline("m", "", cuda_sources=[dedent(head), body + tail])
load_inline("n", "asm", "/* never closed")
'''


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_cuda_in_the_strings_of_load_inline(workspace, newline):
    found = workspace.findings(INLINE.replace("\n", newline), name="jit.py")
    assert found == [("inline-ptx", 4), ("warp-mask", 10), ("bad-input", 13)]
