// The lender's generators under the face's name, so that a seed gives the lender's own numbers.
#include "dispatch/csrc/parts/borrow/borrow.h"

namespace tp::borrowing {
namespace {

class BorrowedGenerator final : public c10::GeneratorImpl {
 public:
  explicit BorrowedGenerator(at::Generator theirs)
      : GeneratorImpl(torch_device(theirs.device().index()), c10::DispatchKeySet(dispatch_key)),
        lent(std::move(theirs)) {}

  void set_current_seed(uint64_t seed) override { Use(lent)->set_current_seed(seed); }
  uint64_t current_seed() const override { return Use(lent)->current_seed(); }
  uint64_t seed() override { return Use(lent)->seed(); }
  void set_offset(uint64_t offset) override { Use(lent)->set_offset(offset); }
  uint64_t get_offset() const override { return Use(lent)->get_offset(); }
  void set_state(const c10::TensorImpl& state) override { Use(lent)->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return Use(lent)->get_state(); }

  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<BorrowedGenerator>(at::Generator(Use(lent)->graphsafe_get_state()));
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const at::Generator theirs = lend(at::Generator(other));
    Use(lent)->graphsafe_set_state(theirs.getIntrusivePtr());
  }

  const at::Generator lent;

 private:
  // The lender asks its current stream whether a capture is under way.
  struct Use {
    explicit Use(const at::Generator& generator) : impl(generator.unsafeGetGeneratorImpl()) {}
    c10::GeneratorImpl* operator->() const { return impl; }

    c10::GeneratorImpl* const impl;
    const Scope scope{current_stream(current_device())};
    const std::lock_guard<std::mutex> lock{impl->mutex_};
  };

  BorrowedGenerator* clone_impl() const override {
    return new BorrowedGenerator(at::Generator(Use(lent)->clone()));
  }
};

const at::AcceleratorHooksInterface& hooks() {
  return at::globalContext().getAcceleratorHooksInterface(lender_type);
}

at::Generator new_borrowed_generator(int device) {
  const Scope scope(current_stream(current_device()));
  return at::make_generator<BorrowedGenerator>(hooks().getNewGenerator(device));
}

const at::Generator& default_borrowed_generator(int device) {
  static auto* const generators = [] {
    const Scope scope;
    auto* made = new std::vector<at::Generator>;
    for (int device = 0; device < device_count(); device++)
      made->push_back(at::make_generator<BorrowedGenerator>(hooks().getDefaultGenerator(device)));
    return made;
  }();
  return (*generators)[device];
}

}  // namespace

at::Generator lend(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == device_type, "Expected a '", device_type,
              "' device type for generator but found '", generator.device().type(), "'");
  return generator.get<BorrowedGenerator>()->lent;
}

}  // namespace tp::borrowing
