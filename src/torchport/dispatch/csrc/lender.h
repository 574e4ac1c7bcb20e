// What the shim asks of the part `borrow`: see Note [Borrowing].
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/stack.h>

namespace tp {

class Operator;

struct Lender {
  virtual bool serve(Operator&, c10::Stack&) = 0;  // false for a call that spans devices
  virtual void assign(const at::Tensor& to, const at::Tensor& from) = 0;
  virtual at::Generator new_generator(int device) = 0;
  virtual const at::Generator& default_generator(int device) = 0;
};
extern Lender* lender;  // null under every other driver

}  // namespace tp
