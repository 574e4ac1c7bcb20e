#include "dispatch/csrc/random.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "dispatch/csrc/lender.h"
#include "dispatch/csrc/memory.h"
#include "runtime/graph.h"

namespace tp {
namespace {

constexpr uint64_t kOffsetStep = 4;

struct GeneratorState {
  uint64_t seed = c10::default_rng_seed_val;
  uint64_t offset = 0;
  Draws reserve(uint64_t count) { return {seed, std::exchange(offset, offset + count)}; }
};

Draws reserve_in_graph(Graph&, const std::shared_ptr<GeneratorState>&, uint64_t count);

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  DeviceGenerator(int device, std::shared_ptr<GeneratorState> state)
      : GeneratorImpl(torch_device(device), c10::DispatchKeySet(dispatch_key)), state(std::move(state)) {}

  void set_current_seed(uint64_t seed) override {
    if (!capturing())
      *state = {seed, 0};
    else
      TORCH_CHECK(seed == state->seed, "A generator cannot be given a new seed during graph capture.");
  }
  uint64_t current_seed() const override { return state->seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state->seed;
  }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(!capturing(), "A generator's offset cannot be set during graph capture.");
    TORCH_CHECK(offset % kOffsetStep == 0, "offset must be a multiple of 4");
    state->offset = offset;
  }
  uint64_t get_offset() const override {
    TORCH_CHECK(!capturing(), "A generator's offset cannot be read during graph capture.");
    return state->offset;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({sizeof(GeneratorState)}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state.get(), sizeof(GeneratorState));
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const size_t size = bytes.numel();  // old checkpoints hold the seed alone
    TORCH_CHECK(size == sizeof(GeneratorState) || size == sizeof(uint64_t), "RNG state is wrong size");
    GeneratorState loaded;
    std::memcpy(static_cast<void*>(&loaded), bytes.data(), size);
    set_current_seed(loaded.seed);
    if (!capturing()) set_offset(loaded.offset);
  }

  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<DeviceGenerator>(device_.index(), state);
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const auto* ours = dynamic_cast<DeviceGenerator*>(other.get());
    TORCH_CHECK(ours, "Expected a ", platform_name, " Generator");
    state = ours->state;
  }

#if TP_TORCH_SINCE(2, 14)
  // For other people's kernels. The caller holds `mutex_`.
  void philox_state(uint64_t increment, at::Tensor& seed, at::Tensor& offset,
                    at::Tensor& offset_in_graph) override {
    const uint64_t count = (increment + kOffsetStep - 1) / kOffsetStep * kOffsetStep;
    Graph* graph = current_stream(current_device()).capture;
    const Draws draws = graph ? reserve_in_graph(*graph, state, count) : state->reserve(count);
    const auto on_cpu = [](uint64_t value) -> at::Tensor {
      auto word = at::detail::empty_cpu({1}, c10::kLong);
      *word.mutable_data_ptr<int64_t>() = value;
      return word;
    };
    offset_in_graph = on_cpu(graph ? draws.offset : 0);
    const auto in_cell = [&](size_t place) {
      c10::DataPtr word(static_cast<char*>(draws.cell) + place, torch_device(graph->device()));
      return tensor_like(offset_in_graph, device_storage(std::move(word), sizeof(uint64_t)));
    };
    seed = graph ? in_cell(offsetof(GeneratorState, seed)) : on_cpu(draws.seed);
    offset = graph ? in_cell(offsetof(GeneratorState, offset)) : on_cpu(draws.offset);
  }
#endif

  std::shared_ptr<GeneratorState> state;
  Draws in_graph;  // if it has a cell, this stands for one captured call of a CPU kernel

 private:
  static bool capturing() { return current_stream(current_device()).capture; }
  DeviceGenerator* clone_impl() const override {
    return new DeviceGenerator(device_.index(), std::make_shared<GeneratorState>(*state));
  }
};

DeviceGenerator& checked(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == device_type, "Expected a '", device_type,
              "' device type for generator but found '", generator.device().type(), "'");
  TORCH_CHECK_NOT_IMPLEMENTED(!lender,
                              "torchport: PyTorch has no kernel for this random operator on this GPU. "
                              "Call it on the CPU, or use another --driver.");
  return *generator.get<DeviceGenerator>();
}

// One generator's part in one graph. It is made and destroyed with the lock held.
class GraphDraws final : public Graph::Prologue {
 public:
  GraphDraws(std::shared_ptr<GeneratorState> state, int device) : state_(std::move(state)), device_(device) {
    auto& spare = spare_cells[device];
    cell_ = spare.empty() ? driver().allocate(device, sizeof(GeneratorState)) : spare.pop_back_val();
    if (!cell_) fail(Failure::kOutOfMemory, "out of memory");
  }
  ~GraphDraws() override { spare_cells[device_].push_back(cell_); }  // releasing would wait for the device

  Draws reserve(uint64_t count) { return {0, std::exchange(drawn_, drawn_ + count), cell_}; }
  void run(Queue queue) override {
    const GeneratorState start{state_->seed, std::exchange(state_->offset, state_->offset + drawn_)};
    driver().copy(queue, cell_, &start, sizeof start);
  }

 private:
  static inline auto* const spare_cells = new c10::SmallVector<void*, 2>[kMaxDevices];
  const std::shared_ptr<GeneratorState> state_;
  const int device_;
  void* cell_;
  uint64_t drawn_ = 0;
};

Draws reserve_in_graph(Graph& graph, const std::shared_ptr<GeneratorState>& state, uint64_t count) {
  Lock lock;
  Graph::Prologue* draws = graph.prologue_of(state.get());
  if (!draws) draws = graph.add_prologue(state.get(), std::make_unique<GraphDraws>(state, graph.device()));
  return static_cast<GraphDraws*>(draws)->reserve(count);
}

uint64_t split_mix(uint64_t& counter) {
  uint64_t bits = counter += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Fills the whole state: seeding would keep 32 bits, and a long run would then repeat a mask.
at::mt19937 engine_for(GeneratorState state) {
  uint64_t counter = split_mix(state.seed) + state.offset;
  counter = split_mix(counter);
  static const at::mt19937 seeded;
  at::mt19937 engine = seeded;
  at::mt19937_data_pod data = engine.data();
  for (uint32_t& word : data.state_) word = split_mix(counter);
  engine.set_data(data);
  return engine;
}

}  // namespace

at::Generator new_generator(int device) {
  if (lender) return lender->new_generator(device);
  return at::make_generator<DeviceGenerator>(device, std::make_shared<GeneratorState>());
}

const at::Generator& default_generator(int device) {
  check_device(device);
  if (lender) return lender->default_generator(device);
  static auto* const generators = [] {
    auto* made = new std::vector<at::Generator>;
    for (int device = 0; device < device_count(); device++) {
      made->push_back(new_generator(device));
      made->back().get<DeviceGenerator>()->state->seed = c10::detail::getNonDeterministicRandom(true);
    }
    return made;
  }();
  return (*generators)[device];
}

Draws reserve_draws(const at::Generator& generator, uint64_t count, Stream& stream) {
  DeviceGenerator& ours = checked(generator);
  if (Graph* graph = stream.capture) {
    const bool is_default = generator == default_generator(stream.device());
    TORCH_CHECK(
        is_default || TP_TORCH_SINCE(2, 14) || graph->registered_generators.contains(ours.state.get()),
        "Attempt to increase offset for a ", platform_name,
        " generator not in capture mode. Call graph.register_generator_state(generator) first.");
    return reserve_in_graph(*graph, ours.state, count);
  }
  std::lock_guard lock(ours.mutex_);
  return ours.state->reserve(count);
}

void register_generator(Graph& graph, const at::Generator& generator) {
  graph.registered_generators.insert(checked(generator).state.get());
}

at::Generator sharing_state_with(const at::Generator& generator) {
  const at::Generator captured = generator.graphsafe_get_state();
  checked(captured).in_graph =
      reserve_draws(generator, kOffsetStep, current_stream(index_of(generator.device())));
  return captured;
}

at::Generator draw_for_cpu_kernel(const at::Generator& generator, bool advance) {
  auto* ours = &checked(generator);
  std::unique_lock lock(ours->mutex_);
  GeneratorState drawn = *ours->state;
  if (const Draws& captured = ours->in_graph; captured.cell) {  // only shared memory captures CPU kernels
    drawn = *static_cast<const GeneratorState*>(captured.cell);
    drawn.offset += captured.offset;
  } else if (advance) {
    ours->state->offset += kOffsetStep;
  }
  lock.unlock();
  at::Generator cpu = at::detail::createCPUGenerator();
  cpu.get<at::CPUGeneratorImpl>()->set_engine(engine_for(drawn));
  return cpu;
}

}  // namespace tp
