{
  buildFrazilExtension,
  config,
  frazil-tensor,
  jax,
  jaxlib,
  lib,
  numpy,
  torch,

  cudaCapabilities ? config.cudaCapabilities or [ ],
  cudaSupport ? config.cudaSupport,
}:
let
  optional-dependencies = {
    ft = [ frazil-tensor ];
    jax = [ jax ] ++ lib.optionals cudaSupport jax.optional-dependencies.cuda;
    torch = [ torch ];
  };
in
buildFrazilExtension {
  folder = ./.;
  inherit cudaCapabilities cudaSupport;
  withTests = true;

  build-system = [ jaxlib ]; # XLA's FFI headers
  dependencies = [ numpy ];
  inherit optional-dependencies;

  # Every build runs these. `nix flake check` runs all the tests, with the inputs below.
  enabledTestPaths = [ "tests/test_numpy.py" ];
  suiteInputs = builtins.concatLists (builtins.attrValues optional-dependencies);
}
