// Recurrent layers by cuDNN's persistent kernel, which keeps the weights in registers across the whole card.
// Its other algorithm launches a gemm for each step, and so gains nothing over our own loop.
#include "drivers/cuda/dnn_api.h"
#include "drivers/cuda/providers.h"
#include "drivers/cuda/recurrent_api.h"
#include "drivers/lazy_library.h"

namespace tp::cuda {
namespace {

class PersistentLayers : public LazyLibrary {
 public:
  PersistentLayers(Driver& driver, std::string path)
      : LazyLibrary(driver, "cuDNN", std::move(path), TP_NAME(cudnnCreate), TP_NAME(cudnnSetStream)) {}

  std::unique_ptr<Routine> prepare(int device, const Recurrent& p) {
    if (!is_known_to_work(device, p)) return nullptr;
    Layer l;
    const int mode =
        p.which == RecurrentPass::kInference ? CUDNN_FWD_MODE_INFERENCE : CUDNN_FWD_MODE_TRAINING;
    on({device}, [&](void* handle) { l = describe(handle, p, mode); });
    if (!l.has_our_layout) return nullptr;
    return routine(p.which == RecurrentPass::kReserve ? l.reserve_bytes : l.work_bytes,
                   [=, this](void* handle, Pointers at, void* work) {
                     void *const layer = l.layer.get(), *const x = l.input.get(), *const y = l.output.get(),
                                 *const state = l.state.get();
                     const auto cell = [&](int number) {
                       return p.cell == RecurrentCell::kLstm ? at[number] : nullptr;
                     };
                     void* const reserve = l.reserve_bytes ? at[6] : nullptr;
                     if (p.which != RecurrentPass::kBackward)
                       return TP_CALL(*this, cudnnRNNForward, handle, layer, mode, at[0], x, at[1], y, at[5],
                                      state, at[3], at[7], state, cell(4), cell(8), l.weight_bytes, at[2],
                                      l.work_bytes, work, l.reserve_bytes, reserve);
                     TP_CALL(*this, cudnnRNNBackwardData_v8, handle, layer, at[0], y, at[5], at[9], x, at[10],
                             state, at[3], at[7], at[12], state, cell(4), cell(8), cell(13), l.weight_bytes,
                             at[2], l.work_bytes, work, l.reserve_bytes, reserve);
                     TP_CALL(*this, cudnnRNNBackwardWeights_v8, handle, layer, CUDNN_WGRAD_MODE_ADD, at[0], x,
                             at[1], state, at[3], y, at[5], l.weight_bytes, at[11], l.work_bytes, work,
                             l.reserve_bytes, reserve);
                   });
  }

 private:
  struct Layer {
    std::shared_ptr<void> layer, input, output, state;
    size_t weight_bytes, work_bytes, reserve_bytes;
    bool has_our_layout;
  };

  // It refuses other layers only when it runs. These are the bounds that PyTorch keeps to. In
  // bfloat16 it takes the other algorithm unasked.
  bool is_known_to_work(int device, const Recurrent& p) {
    if (p.dtype != c10::kHalf || p.cell == RecurrentCell::kGru || p.width > 1024 || p.width % 128 ||
        p.features % 128)
      return false;
    const Properties card = driver().properties(device);
    const auto number = [&](const char* name) { return std::get<int64_t>(card.at(name)); };
    return p.rows % 8 == 0 && p.rows <= 128 && number("major") >= 8 && number("minor") != 6 &&
           number("multi_processor_count") >= 98;
  }

  std::shared_ptr<void> made(const char* create, const char* destroy) {
    void* descriptor;
    call<int(void**)>(create, &descriptor);
    return {descriptor, [this, destroy](void* old) { call<int(void*)>(destroy, old); }};
  }
  std::shared_ptr<void> tensor() {
    return made(TP_NAME(cudnnCreateTensorDescriptor), TP_NAME(cudnnDestroyTensorDescriptor));
  }
  std::shared_ptr<void> sequence(const Recurrent& p, int features) {
    const auto shape = made(TP_NAME(cudnnCreateRNNDataDescriptor), TP_NAME(cudnnDestroyRNNDataDescriptor));
    const std::vector<int> lengths(p.rows, p.steps);
    TP_CALL(*this, cudnnSetRNNDataDescriptor, shape.get(), CUDNN_DATA_HALF,
            CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, p.steps, p.rows, features, lengths.data(), nullptr);
    return shape;
  }

  Layer describe(void* handle, const Recurrent& p, int mode) {
    Layer l{made(TP_NAME(cudnnCreateRNNDescriptor), TP_NAME(cudnnDestroyRNNDescriptor)),
            sequence(p, p.features), sequence(p, p.width), tensor()};
    const int cells[] = {CUDNN_RNN_RELU, CUDNN_RNN_TANH, CUDNN_LSTM, CUDNN_GRU},
              gates = std::array{1, 1, 4, 3}[int(p.cell)];
    TP_CALL(*this, cudnnSetRNNDescriptor_v8, l.layer.get(), CUDNN_RNN_ALGO_PERSIST_STATIC, cells[int(p.cell)],
            CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_HALF,
            CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH, p.features, p.width, p.width, 1, nullptr, 0);
    const int sizes[] = {1, int(p.rows), int(p.width)}, strides[] = {int(p.rows * p.width), int(p.width), 1};
    TP_CALL(*this, cudnnSetTensorNdDescriptor, l.state.get(), CUDNN_DATA_HALF, 3, sizes, strides);
    TP_CALL(*this, cudnnGetRNNWeightSpaceSize, handle, l.layer.get(), &l.weight_bytes);
    TP_CALL(*this, cudnnGetRNNTempSpaceSizes, handle, l.layer.get(), mode, l.input.get(), &l.work_bytes,
            &l.reserve_bytes);

    // cuDNN does not promise where it expects each gate's weights, so it is asked.
    const int64_t all_matrices = gates * p.width * (p.features + p.width);
    l.has_our_layout = l.weight_bytes == (all_matrices + 2 * gates * p.width) * c10::elementSize(p.dtype);
    for (int64_t gate = 0, before = 0; gate < 2 * gates;
         before += p.width * (gate++ < gates ? p.features : p.width)) {
      void *matrix, *bias;
      TP_CALL(*this, cudnnGetRNNWeightParams, handle, l.layer.get(), 0, l.weight_bytes, kAnyAddress, gate,
              tensor().get(), &matrix, tensor().get(), &bias);
      l.has_our_layout &= matrix == advanced(kAnyAddress, before, p.dtype) &&
                          bias == advanced(kAnyAddress, all_matrices + gate * p.width, p.dtype);
    }
    return l;
  }
};

}  // namespace

void add_recurrent(Providers& providers, Driver& driver, const Options& options) {
  if (!options.contains("dnn")) return;
  providers.push_back(provider("cuDNN", std::make_shared<PersistentLayers>(driver, options.at("dnn")),
                               &PersistentLayers::prepare));
}

}  // namespace tp::cuda
