"""Runs a PyTorch module's own Python on our tensors, for `from_torch`.

A converted module keeps all its state in attributes of its own. For each call, `mirror` builds the
PyTorch module anew around `wrapper` tensors, and `dispatch` lowers each operator as it is called.
Our transforms therefore see ordinary operations, and PyTorch's autograd takes no part.
"""
