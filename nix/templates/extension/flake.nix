{
  description = "A C++ and CUDA kernel for JAX, PyTorch and frazil.tensor";

  inputs.frazil.url = "git+file:///path/to/frazil";

  # NCCL, JAX and PyTorch for CUDA, which would take hours to build.
  nixConfig = {
    extra-substituters = [ "https://cache.nixos-cuda.org" ];
    extra-trusted-public-keys = [ "cache.nixos-cuda.org:74DUi4Ye579gUqzH4ziL9IyiJBlDpMRn9MBN8oNan9M=" ];
  };

  outputs = { frazil, ... }: frazil.lib.mkExtensionFlake ./package.nix;
}
