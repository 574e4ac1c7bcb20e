// hipSPARSE's products and transposes of CSR matrices, by plain loops. It trusts the indices, as the real one
// does.
#include <hipsparse/hipsparse.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "computing.h"

namespace {

constexpr size_t kWorkspaceBytes = 100;
constexpr auto kInvalid = HIPSPARSE_STATUS_INVALID_VALUE, kDone = HIPSPARSE_STATUS_SUCCESS;

struct Handle {
  int device;
  hipStream_t stream = nullptr;
};
struct Dense {
  int64_t rows, columns;
  void* values;
  hipDataType type;
};
struct Csr {
  int64_t rows, columns, entries;
  const int *starts, *indices;
  void* values;
  hipDataType type;

  void each(auto visit) const {
    for (int row = 0; row < rows; row++)
      for (int entry = starts[row]; entry < starts[row + 1]; entry++) {
        if (entry < 0 || entry >= entries || indices[entry] < 0 || indices[entry] >= columns) abort();
        visit(row, indices[entry], entry);
      }
  }
};

template <class T>
const T& open(const void* descriptor) {
  return *static_cast<const T*>(descriptor);
}

hipsparseStatus_t queued(hipsparseHandle_t handle, void* workspace, std::function<void()> work) {
  REQUIRE(is_current(open<Handle>(handle).device) && is_device_memory(workspace, kWorkspaceBytes), kInvalid);
  return run_in_order(open<Handle>(handle).stream, std::move(work)) ? kDone
                                                                    : HIPSPARSE_STATUS_EXECUTION_FAILED;
}

bool overwrites(const void* alpha, const void* beta, hipDataType type) {
  return load(alpha, type, 0) == 1.0 && load(beta, type, 0) == 0.0;
}

hipsparseStatus_t multiply(hipsparseHandle_t handle, bool transposes, Csr a, Dense b, Dense c,
                           void* workspace) {
  REQUIRE(b.rows == (transposes ? a.rows : a.columns) && c.rows == (transposes ? a.columns : a.rows),
          kInvalid);
  REQUIRE(b.columns == c.columns && a.type == b.type && a.type == c.type && size_of(a.type) > 2, kInvalid);
  return queued(handle, workspace, [=] {
    std::vector<Number> sums(c.rows * c.columns);
    a.each([&](int row, int column, int entry) {
      if (transposes) std::swap(row, column);
      for (int k = 0; k < c.columns; k++)
        sums[row * c.columns + k] +=
            load(a.values, a.type, entry) * load(b.values, b.type, column * b.columns + k);
    });
    for (size_t at = 0; at < sums.size(); at++) store(c.values, c.type, at, sums[at]);
  });
}

}  // namespace

hipsparseStatus_t hipsparseCreate(hipsparseHandle_t* handle) {
  REQUIRE(clear_new_memory(), HIPSPARSE_STATUS_INTERNAL_ERROR);
  auto* made = new Handle;
  hipGetDevice(&made->device);
  return *handle = made, kDone;
}
hipsparseStatus_t hipsparseSetStream(hipsparseHandle_t handle, hipStream_t stream) {
  return static_cast<Handle*>(handle)->stream = stream, kDone;
}

hipsparseStatus_t hipsparseCreateCsr(hipsparseSpMatDescr_t* made, int64_t rows, int64_t columns,
                                     int64_t entries, void* starts, void* indices, void* values,
                                     hipsparseIndexType_t starts_type, hipsparseIndexType_t indices_type,
                                     hipsparseIndexBase_t base, hipDataType type) {
  REQUIRE(
      starts_type == HIPSPARSE_INDEX_32I && indices_type == starts_type && base == HIPSPARSE_INDEX_BASE_ZERO,
      HIPSPARSE_STATUS_NOT_SUPPORTED);
  REQUIRE(starts && indices && values, kInvalid);
  return *made = reinterpret_cast<hipsparseSpMatDescr_t>(new Csr{
             rows, columns, entries, static_cast<int*>(starts), static_cast<int*>(indices), values, type}),
         kDone;
}
hipsparseStatus_t hipsparseCreateDnMat(hipsparseDnMatDescr_t* made, int64_t rows, int64_t columns,
                                       int64_t lead, void* values, hipDataType type, hipsparseOrder_t order) {
  REQUIRE(order == HIPSPARSE_ORDER_ROW && lead == columns && values, kInvalid);
  return *made = reinterpret_cast<hipsparseDnMatDescr_t>(new Dense{rows, columns, values, type}), kDone;
}
hipsparseStatus_t hipsparseCreateDnVec(hipsparseDnVecDescr_t* made, int64_t size, void* values,
                                       hipDataType type) {
  return *made = reinterpret_cast<hipsparseDnVecDescr_t>(new Dense{size, 1, values, type}), kDone;
}
hipsparseStatus_t hipsparseDestroySpMat(hipsparseConstSpMatDescr_t old) {
  return delete &open<Csr>(old), kDone;
}
hipsparseStatus_t hipsparseDestroyDnMat(hipsparseConstDnMatDescr_t old) {
  return delete &open<Dense>(old), kDone;
}
hipsparseStatus_t hipsparseDestroyDnVec(hipsparseConstDnVecDescr_t old) {
  return delete &open<Dense>(old), kDone;
}

#define PRODUCT(A, B, C, Algorithm) \
  const void *alpha, A a, B b, const void *beta, C c, hipDataType type, Algorithm
#define SPMM                                                                                 \
  hipsparseHandle_t handle, hipsparseOperation_t op_a, hipsparseOperation_t op_b,            \
      PRODUCT(hipsparseConstSpMatDescr_t, hipsparseConstDnMatDescr_t, hipsparseDnMatDescr_t, \
              hipsparseSpMMAlg_t)
#define SPMV                                                                                 \
  hipsparseHandle_t handle, hipsparseOperation_t op_a,                                       \
      PRODUCT(hipsparseConstSpMatDescr_t, hipsparseConstDnVecDescr_t, hipsparseDnVecDescr_t, \
              hipsparseSpMVAlg_t)
#define SDDMM                                                                                \
  hipsparseHandle_t handle, hipsparseOperation_t op_a, hipsparseOperation_t op_b,            \
      PRODUCT(hipsparseConstDnMatDescr_t, hipsparseConstDnMatDescr_t, hipsparseSpMatDescr_t, \
              hipsparseSDDMMAlg_t)
#define TRANSPOSE                                                                                      \
  hipsparseHandle_t handle, int rows, int columns, int entries, const void *values, const int *starts, \
      const int *indices, void *new_values, int *new_starts, int *new_indices, hipDataType type,       \
      hipsparseAction_t action, hipsparseIndexBase_t base, hipsparseCsr2CscAlg_t

hipsparseStatus_t hipsparseSpMM_bufferSize(SPMM, size_t* bytes) { return *bytes = kWorkspaceBytes, kDone; }
hipsparseStatus_t hipsparseSpMV_bufferSize(SPMV, size_t* bytes) { return *bytes = kWorkspaceBytes, kDone; }
hipsparseStatus_t hipsparseSDDMM_bufferSize(SDDMM, size_t* bytes) { return *bytes = kWorkspaceBytes, kDone; }
hipsparseStatus_t hipsparseCsr2cscEx2_bufferSize(TRANSPOSE, size_t* bytes) {
  return *bytes = kWorkspaceBytes, kDone;
}

hipsparseStatus_t hipsparseSpMM(SPMM, void* workspace) {
  REQUIRE(op_b == HIPSPARSE_OPERATION_NON_TRANSPOSE && overwrites(alpha, beta, type), kInvalid);
  return multiply(handle, op_a == HIPSPARSE_OPERATION_TRANSPOSE, open<Csr>(a), open<Dense>(b), open<Dense>(c),
                  workspace);
}
hipsparseStatus_t hipsparseSpMV(SPMV, void* workspace) {
  REQUIRE(overwrites(alpha, beta, type), kInvalid);
  return multiply(handle, op_a == HIPSPARSE_OPERATION_TRANSPOSE, open<Csr>(a), open<Dense>(b), open<Dense>(c),
                  workspace);
}
hipsparseStatus_t hipsparseSDDMM_preprocess(SDDMM, void* workspace) {
  return queued(handle, workspace, [] {});
}
hipsparseStatus_t hipsparseSDDMM(SDDMM, void* workspace) {
  const Dense left = open<Dense>(a), right = open<Dense>(b);
  const Csr out = open<Csr>(c);
  REQUIRE(op_a == HIPSPARSE_OPERATION_NON_TRANSPOSE && op_b == HIPSPARSE_OPERATION_TRANSPOSE,
          HIPSPARSE_STATUS_NOT_SUPPORTED);
  REQUIRE(left.rows == out.rows && right.rows == out.columns && left.columns == right.columns &&
              overwrites(alpha, beta, type),
          kInvalid);
  return queued(handle, workspace, [=] {
    out.each([&](int row, int column, int entry) {
      Number sum = 0.0 * load(out.values, type, entry);
      for (int k = 0; k < left.columns; k++)
        sum += load(left.values, type, row * left.columns + k) *
               load(right.values, type, column * left.columns + k);
      store(out.values, type, entry, sum);
    });
  });
}
hipsparseStatus_t hipsparseCsr2cscEx2(TRANSPOSE, void* workspace) {
  REQUIRE(action == HIPSPARSE_ACTION_NUMERIC && base == HIPSPARSE_INDEX_BASE_ZERO, kInvalid);
  const Csr a{rows, columns, entries, starts, indices, const_cast<void*>(values), type};
  return queued(handle, workspace, [=] {
    std::vector<int> next(columns + 1);
    a.each([&](int, int column, int) { next[column + 1]++; });
    std::partial_sum(next.begin(), next.end(), next.begin());
    std::ranges::copy(next, new_starts);
    a.each([&](int row, int column, int entry) {
      new_indices[next[column]] = row;
      store(new_values, type, next[column]++, load(values, type, entry));
    });
  });
}
