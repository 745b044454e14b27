// The graph of a pure function for one kind of arguments, traced once and then applied to others.
//
// On small arrays the time goes into making, describing and freeing nodes. So there the whole graph
// is one composite node, and so is its gradient. Otherwise its nodes are made again one by one.
#pragma once

#include "graph/primitive.h"
#include "graph/subgraph.h"

namespace frazil::tensor {

class CachedGraph {
 public:
  // When it is applied as one node, whose gradient repeats the forward work that it needs.
  enum class OneNode { Never, UnlessDifferentiated, Always };

  // `results` were built from `arguments`, and from arrays that have values, which it keeps. A null
  // argument or result is allowed.
  CachedGraph(const Arrays& arguments, const Arrays& results, OneNode one_node);

  // An argument that is not used may be null.
  Arrays operator()(const Arrays& arguments) const;
  bool uses(size_t argument) const;

  bool is_pure() const { return is_pure_; }
  int64_t bytes() const { return bytes_; }  // What it keeps, roughly.

 private:
  std::shared_ptr<const Subgraph> graph_;
  PrimitivePtr call_;         // Null unless it is one node.
  std::vector<int> sources_;  // Of each input: an argument's number, or ~ that of a constant.
  Arrays constants_;
  Mask present_;  // Which results are not null.
  Specs specs_;   // Of those.
  OneNode one_node_;
  bool is_pure_ = true;
  int64_t bytes_ = 0;
};

// When one node in the place of this graph costs little, and hides nothing that the library looks
// for in graphs. `arguments` are placeholders.
CachedGraph::OneNode when_one_node(const Arrays& arguments, const Arrays& results);

// What the graph computes from no argument and is better kept as values, such as a table of
// indices.
Arrays small_tables(const Arrays& results);

}  // namespace frazil::tensor
