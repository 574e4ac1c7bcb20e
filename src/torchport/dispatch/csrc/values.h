// The tensors in an operator's argument or result.
#pragma once

#include <ATen/core/ivalue.h>

#include "dispatch/csrc/layouts.h"

namespace tp {

template <class Visit>
void for_each_tensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef())
      if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  }
}

template <class Visit>
void for_each_dense_tensor(const c10::IValue& value, Visit visit) {
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (has_parts(tensor))
      std::ranges::for_each(parts_of(tensor), visit);
    else
      visit(tensor);
  });
}

// Lists are shared with the caller, so one that holds tensors is replaced, never edited.
template <class Map>
void map_tensors(c10::IValue& value, Map map) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = map(std::move(value).toTensor());
  } else if (value.isList() && std::ranges::any_of(value.toListRef(), &c10::IValue::isTensor)) {
    c10::impl::GenericList mapped(value.toList().elementType());
    mapped.reserve(value.toListRef().size());
    for (const c10::IValue& item : value.toListRef())
      mapped.push_back(item.isTensor() && item.toTensor().defined() ? c10::IValue(map(item.toTensor()))
                                                                    : item);
    value = std::move(mapped);
  }
}

}  // namespace tp
