// The problems that a vendor's libraries may be asked to solve. kernels/problems.py has their Python
// halves, and providers.h says how a driver answers.
#pragma once

#include <c10/core/ScalarType.h>

#include <complex>
#include <vector>

#include "drivers/named.h"

namespace tp {

// Column-major, as in BLAS. Strides count elements.
struct Matrix {
  bool transposed;
  int64_t leading, batch_stride;
  TP_FIELDS(Matrix, transposed, leading, batch_stride)
};

// c = alpha * a @ b + beta * c + bias, where a is m x k and b is k x n. If beta is 0, c is not read.
// 16-bit factors are added up in 32 bits. A routine's pointers: a, b, c and perhaps the bias.
struct Gemm {
  c10::ScalarType dtype;
  int64_t batches, m, n, k;
  Matrix a, b, c;
  std::complex<double> alpha, beta;
  bool allow_tf32;
  bool allow_16_bit_sums;  // of the partial results, where the library splits k
  bool float_result;       // c is Float although the factors have 16 bits
  bool has_bias;           // m values of `dtype`, added to each column; only with one batch
  TP_FIELDS(Gemm, dtype, batches, m, n, k, a, b, c, alpha, beta, allow_tf32, allow_16_bit_sums, float_result,
            has_bias)
};

TP_ENUM(Scaling, kNone, kWhole, kRows, kBlocksOfRows, kSquareBlocks)  // a block's edge is 128

// c = scaled(a)' @ scaled(b) + bias, of 8-bit floats or integers. a is k x m and b is k x n. All are
// column-major, with no gaps. A routine's pointers: a, b, c, their Float scales if any, the bias if any.
struct ByteGemm {
  c10::ScalarType a_dtype, b_dtype, c_dtype;  // the bias has c's
  int64_t m, n, k;
  Scaling a_scaling, b_scaling;  // laid out as for torch.nn.functional.scaled_mm
  bool has_bias, fast_sums;
  TP_FIELDS(ByteGemm, a_dtype, b_dtype, c_dtype, m, n, k, a_scaling, b_scaling, has_bias, fast_sums)
};

// Strides count elements. A tensor that has a geometry starts at a multiple of 16 bytes.
struct Geometry {
  std::vector<int64_t> sizes, strides;
  TP_FIELDS(Geometry, sizes, strides)
};

TP_ENUM(ConvolutionPass, kForward, kGradInput, kGradWeight)  // writes output, input or weight

// Of 2 or 3 spatial dimensions, without bias. The three tensors are not empty, and are all
// contiguous or all channels-last. A routine's pointers are always: input, weight, output.
struct Convolution {
  ConvolutionPass which;
  c10::ScalarType dtype;
  Geometry input, weight, output;
  std::vector<int64_t> stride, padding, dilation;
  int64_t groups;
  bool allow_tf32, deterministic;
  bool benchmark;  // try the algorithms on scratch memory, and keep the fastest
  TP_FIELDS(Convolution, which, dtype, input, weight, output, stride, padding, dilation, groups, allow_tf32,
            deterministic, benchmark)
};

TP_ENUM(BatchNormPass, kTraining, kInference, kBackward)

// Over all but the second dimension of a 4-D tensor that is contiguous or channels-last. Every
// other operand is Float, has one value a channel, and is present. A routine's pointers:
//   kTraining:  input, output, weight, bias, running mean, running variance, mean, 1 / deviation
//   kInference: input, output, weight, bias, running mean, running variance
//   kBackward:  input, grad_output, grad_input, weight, grad_weight, grad_bias,
//               mean, 1 / deviation (as kTraining saved them)
struct BatchNorm {
  BatchNormPass which;
  c10::ScalarType dtype;
  Geometry input;
  double momentum, epsilon;
  TP_FIELDS(BatchNorm, which, dtype, input, momentum, epsilon)
};

// Tensors are batch x head x position x feature. grad_output is laid out as the output; the other
// grads have no gaps, and their positions come before their heads in memory. `log_sums` is
// Float and batch x head x position. A causal mask starts at the top left. A routine's pointers:
//   forward:  query, key, value, output, log_sums, and for dropout Philox's 64-bit seed and offset
//   backward: those, then grad_output, grad_query, grad_key and grad_value
struct Attention {
  bool backward;
  c10::ScalarType dtype;
  Geometry query, key, value, output, log_sums;
  double scale, dropout;
  bool causal, deterministic;
  TP_FIELDS(Attention, backward, dtype, query, key, value, output, log_sums, scale, dropout, causal,
            deterministic)
};

template <class...>
struct TypeList {};
using Problems = TypeList<Gemm, ByteGemm, Convolution, BatchNorm, Attention>;

}  // namespace tp
