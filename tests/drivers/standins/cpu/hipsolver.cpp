// The calls of hipSOLVER that follow cuSOLVER's, checked as its documentation says.
#include <hipsolver/hipsolver.h>

#include "lapack.h"
#include "rocblas.h"

namespace {

constexpr int kRoom = 100;  // what every call asks for
constexpr auto kInvalid = HIPSOLVER_STATUS_INVALID_VALUE;

using Handle = RocblasHandle;

hipsolverStatus_t queued(void* opaque, Matrix a, const void* workspace, int room,
                         std::function<void()> work) {
  const auto& handle = *static_cast<Handle*>(opaque);
  REQUIRE(is_current(handle.device) && a.is_valid(), kInvalid);
  REQUIRE(room >= kRoom && is_device_memory(workspace, kRoom * size_of(a.type)), kInvalid);
  load_kernels(handle.device);
  return run_in_order(handle.stream, std::move(work)) ? HIPSOLVER_STATUS_SUCCESS
                                                      : HIPSOLVER_STATUS_EXECUTION_FAILED;
}

hipsolverStatus_t ask(int* room) { return *room = kRoom, HIPSOLVER_STATUS_SUCCESS; }
bool is_job(int job) { return job == HIPSOLVER_EIG_MODE_VECTOR || job == HIPSOLVER_EIG_MODE_NOVECTOR; }
bool is_finite(const std::vector<Number>& values) {
  return std::ranges::all_of(values, [](Number x) { return std::isfinite(std::abs(x)); });
}

// The other half is left spoilt, as the batched form may use it as scratch.
void factor_cholesky(Matrix a, int* info) {
  auto values = a.read();
  lapack("zpotrf_", "L", a.rows, values.data(), a.rows, info);
  for (int column = 1; column < a.columns; column++) values[column * a.rows] = NAN;
  a.write(values);
}

hipsolverStatus_t eigh(void* handle, int job, int half, Matrix a, void* values, void* work, int room,
                       int* info, int batches) {
  const Matrix spectrum{values, real_of(a.type), a.rows, 1, a.rows};
  REQUIRE(is_job(job) && (half == HIPBLAS_FILL_MODE_LOWER || half == HIPBLAS_FILL_MODE_UPPER), kInvalid);
  REQUIRE(a.member(batches - 1).is_valid() && spectrum.member(batches - 1).is_valid(), kInvalid);
  return queued(handle, a, work, room, [=] {
    const int n = a.rows, size = 2 * n * n + 8 * n + 8;
    for (int i = 0; i < batches; i++) {
      std::vector<Number> vectors = a.member(i).read(), scratch(size);
      std::vector<double> found(n), reals(size);
      lapack("zheevd_", "V", half == HIPBLAS_FILL_MODE_LOWER ? "L" : "U", n, vectors.data(), n, found.data(),
             scratch.data(), size, reals.data(), size, std::vector<int>(size).data(), size, info + i);
      a.member(i).write(job == HIPSOLVER_EIG_MODE_VECTOR ? vectors : std::vector<Number>(n * n, NAN));
      spectrum.member(i).write(found);
    }
  });
}

hipsolverStatus_t svd(void* handle, bool has_vectors, bool gives_adjoint, Matrix a, void* values, Matrix u,
                      Matrix v, void* work, int room, int* info, int batches) {
  const int m = a.rows, n = a.columns;
  const Matrix spectrum{values, real_of(a.type), n, 1, n};
  REQUIRE(m >= n, HIPSOLVER_STATUS_NOT_SUPPORTED);
  for (Matrix each : {a, spectrum, u, v}) REQUIRE(each.member(batches - 1).is_valid(), kInvalid);
  return queued(handle, a, work, room, [=] {
    const int size = 7 * m * m + 16 * m;
    for (int i = 0; i < batches; i++) {
      std::vector<Number> given = a.member(i).read(), left(m * u.columns), adjoint(n * n), right,
                          scratch(size);
      std::vector<double> found(n), reals(size);
      if ((info[i] = !is_finite(given))) continue;
      lapack("zgesdd_", u.columns == m ? "A" : "S", m, n, given.data(), m, found.data(), left.data(), m,
             adjoint.data(), n, scratch.data(), size, reals.data(), std::vector<int>(8 * n).data(), info + i);
      for (int at = 0; at < n * n; at++) right.push_back(std::conj(adjoint[at % n * n + at / n]));
      a.member(i).write(std::vector<Number>(m * n, NAN));
      spectrum.member(i).write(found);
      if (has_vectors) u.member(i).write(left), v.member(i).write(gives_adjoint ? adjoint : right);
    }
  });
}

}  // namespace

hipsolverStatus_t hipsolverDnCreate(hipsolverHandle_t* handle) {
  return *handle = new_rocblas_handle(), HIPSOLVER_STATUS_SUCCESS;
}
hipsolverStatus_t hipsolverSetStream(hipsolverHandle_t handle, hipStream_t stream) {
  return static_cast<Handle*>(handle)->stream = stream, HIPSOLVER_STATUS_SUCCESS;
}
hipsolverStatus_t hipsolverDnCreateSyevjInfo(hipsolverSyevjInfo_t* options) {
  return *options = new char, HIPSOLVER_STATUS_SUCCESS;
}
hipsolverStatus_t hipsolverDnDestroySyevjInfo(hipsolverSyevjInfo_t options) {
  return delete static_cast<char*>(options), HIPSOLVER_STATUS_SUCCESS;
}
hipsolverStatus_t hipsolverDnCreateGesvdjInfo(hipsolverGesvdjInfo_t* options) {
  return hipsolverDnCreateSyevjInfo(options);
}
hipsolverStatus_t hipsolverDnDestroyGesvdjInfo(hipsolverGesvdjInfo_t options) {
  return hipsolverDnDestroySyevjInfo(options);
}
hipsolverStatus_t hipsolverDnXgesvdjSetTolerance(hipsolverGesvdjInfo_t, double tolerance) {
  return tolerance > 0 ? HIPSOLVER_STATUS_SUCCESS : kInvalid;
}
hipsolverStatus_t hipsolverDnXgesvdjSetMaxSweeps(hipsolverGesvdjInfo_t, int sweeps) {
  return sweeps > 0 ? HIPSOLVER_STATUS_SUCCESS : kInvalid;
}

#define CALL(letter, name, ...) \
  hipsolverStatus_t hipsolverDn##letter##name(hipsolverHandle_t handle, __VA_ARGS__)
#define SOLVERS(L, sy, T, Real, type)                                                                        \
  CALL(L, potrf_bufferSize, hipblasFillMode_t, int, T*, int, int* room) { return ask(room); }                \
  CALL(L, getrf_bufferSize, int, int, T*, int, int* room) { return ask(room); }                              \
  CALL(L, geqrf_bufferSize, int, int, T*, int, int* room) { return ask(room); }                              \
  CALL(L, gesvd_bufferSize, int, int, int* room) { return ask(room); }                                       \
  CALL(L##sy, evd_bufferSize, hipsolverEigMode_t, hipblasFillMode_t, int, const T*, int, const Real*,        \
       int* room) {                                                                                          \
    return ask(room);                                                                                        \
  }                                                                                                          \
  CALL(L##sy, evjBatched_bufferSize, hipsolverEigMode_t, hipblasFillMode_t, int, const T*, int, const Real*, \
       int* room, hipsolverSyevjInfo_t, int) {                                                               \
    return ask(room);                                                                                        \
  }                                                                                                          \
  CALL(L, gesvdj_bufferSize, hipsolverEigMode_t, int, int, int, const T*, int, const Real*, const T*, int,   \
       const T*, int, int* room, hipsolverGesvdjInfo_t) {                                                    \
    return ask(room);                                                                                        \
  }                                                                                                          \
  CALL(L, gesvdjBatched_bufferSize, hipsolverEigMode_t, int, int, const T*, int, const Real*, const T*, int, \
       const T*, int, int* room, hipsolverGesvdjInfo_t, int) {                                               \
    return ask(room);                                                                                        \
  }                                                                                                          \
  CALL(L, potrf, hipblasFillMode_t half, int n, T* a, int lead, T* work, int room, int* info) {              \
    REQUIRE(half == HIPBLAS_FILL_MODE_LOWER, HIPSOLVER_STATUS_NOT_SUPPORTED);                                \
    return queued(handle, {a, type, n, n, lead}, work, room,                                                 \
                  [=] { factor_cholesky({a, type, n, n, lead}, info); });                                    \
  }                                                                                                          \
  CALL(L, potrfBatched, hipblasFillMode_t half, int n, T* a[], int lead, int* info, int batches) {           \
    REQUIRE(half == HIPBLAS_FILL_MODE_LOWER && is_device_memory(a, 8 * batches), kInvalid);                  \
    const auto work = [=] {                                                                                  \
      for (int i = 0; i < batches; i++) factor_cholesky({a[i], type, n, n, lead}, info + i);                 \
    };                                                                                                       \
    return run_in_order(static_cast<Handle*>(handle)->stream, work) ? HIPSOLVER_STATUS_SUCCESS : kInvalid;   \
  }                                                                                                          \
  CALL(L, getrf, int m, int n, T* a, int lead, T* work, int* pivots, int* info) {                            \
    return queued(handle, {a, type, m, n, lead}, work, kRoom,                                                \
                  [=] { factor_lu({a, type, m, n, lead}, pivots, info); });                                  \
  }                                                                                                          \
  CALL(L, geqrf, int m, int n, T* a, int lead, T* tau, T* work, int room, int* info) {                       \
    return queued(handle, {a, type, m, n, lead}, work, room,                                                 \
                  [=] { factor_qr({a, type, m, n, lead}, tau), *info = 0; });                                \
  }                                                                                                          \
  CALL(L##sy, evd, hipsolverEigMode_t job, hipblasFillMode_t half, int n, T* a, int lead, Real* values,      \
       T* work, int room, int* info) {                                                                       \
    return eigh(handle, job, half, {a, type, n, n, lead}, values, work, room, info, 1);                      \
  }                                                                                                          \
  CALL(L##sy, evjBatched, hipsolverEigMode_t job, hipblasFillMode_t half, int n, T* a, int lead,             \
       Real* values, T* work, int room, int* info, hipsolverSyevjInfo_t, int batches) {                      \
    return eigh(handle, job, half, {a, type, n, n, lead}, values, work, room, info, batches);                \
  }                                                                                                          \
  CALL(L, gesvd, signed char job, signed char job_v, int m, int n, T* a, int lead, Real* values, T* u,       \
       int lead_u, T* v, int lead_v, T* work, int room, Real* reals, int* info) {                            \
    REQUIRE(job == job_v && is_device_memory(reals, n * sizeof(Real)), kInvalid);                            \
    return svd(handle, job != 'N', true, {a, type, m, n, lead}, values,                                      \
               {u, type, m, job == 'A' ? m : n, lead_u}, {v, type, n, n, lead_v}, work, room, info, 1);      \
  }                                                                                                          \
  CALL(L, gesvdj, hipsolverEigMode_t job, int is_reduced, int m, int n, T* a, int lead, Real* values, T* u,  \
       int lead_u, T* v, int lead_v, T* work, int room, int* info, hipsolverGesvdjInfo_t) {                  \
    REQUIRE(is_job(job), kInvalid);                                                                          \
    return svd(handle, job == HIPSOLVER_EIG_MODE_VECTOR, false, {a, type, m, n, lead}, values,               \
               {u, type, m, is_reduced ? n : m, lead_u}, {v, type, n, n, lead_v}, work, room, info, 1);      \
  }                                                                                                          \
  CALL(L, gesvdjBatched, hipsolverEigMode_t job, int m, int n, T* a, int lead, Real* values, T* u,           \
       int lead_u, T* v, int lead_v, T* work, int room, int* info, hipsolverGesvdjInfo_t, int batches) {     \
    REQUIRE(is_job(job) && m <= 32, kInvalid);                                                               \
    return svd(handle, job == HIPSOLVER_EIG_MODE_VECTOR, false, {a, type, m, n, lead}, values,               \
               {u, type, m, m, lead_u}, {v, type, n, n, lead_v}, work, room, info, batches);                 \
  }
SOLVERS(S, sy, float, float, HIP_R_32F)
SOLVERS(D, sy, double, double, HIP_R_64F)
SOLVERS(C, he, hipFloatComplex, float, HIP_C_32F)
SOLVERS(Z, he, hipDoubleComplex, double, HIP_C_64F)
