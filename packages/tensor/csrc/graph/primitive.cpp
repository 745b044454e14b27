#include "graph/primitive.h"

namespace frazil::tensor {

Specs specs_of(const Arrays& arrays) {
  Specs specs;
  for (const Array& array : arrays) specs.push_back(array.spec());
  return specs;
}

Shape Batch::with_batch(Shape shape) const {
  shape.insert(shape.begin(), size);
  return shape;
}

Attributes Primitive::attributes() const {
  return role_ == Role::Kernel || role_ == Role::Composite ? Attributes::incomplete()
                                                           : Attributes();
}

bool Primitive::append_key(Shape& key) const {
  const Attributes all = attributes();
  key.push_back((all.end() - all.begin()) << 8 | static_cast<int>(role_) << 1 | is_user_defined());
  all.append_key(key);
  return all.complete();
}

// Loops and branches are not pure, and may hold lookups. A scatter's bad index leaves no NaN.
bool Primitive::is_lookup() const {
  if (role_ == Role::Kernel) return is("gather");
  return role_ == Role::Composite && (is("cross_entropy") || !is_pure());
}

Arrays Primitive::decompose(const Arrays&, const Specs&) const {
  throw std::logic_error(std::string(name()) + " has no decomposition");
}

}  // namespace frazil::tensor
