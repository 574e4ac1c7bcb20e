// What only questions about memory need: who holds it, its history, expandable segments and the dry run.
#include "runtime/expandable.cpp"
// Each of these uses the ones before it.
// clang-format off
#include "dispatch/csrc/parts/memory/marks.cpp"
#include "dispatch/csrc/parts/memory/holdings.cpp"
#include "dispatch/csrc/parts/memory/recipes.cpp"
#include "dispatch/csrc/parts/memory/values.cpp"
#include "dispatch/csrc/parts/memory/skipping.cpp"
// clang-format on

TP_MODULE(memory) {
  module.def("allow_expansion", [] { tp::CachingAllocator::expansion = new tp::CachingAllocator::Expander; });
  tp::holdings::bind(module);
  tp::skipping::bind(module);
}
