{
  buildFrazilExtension,
  config,
  cryptography,
  cudaPackages,
  flax,
  jax,
  jaxlib,
  lib,
  numpy,
  numpyro,
  optax,
  orbax-checkpoint,
  pycryptodome,
  rocmPackages,
  scikit-learn,
  scipy,
  torch,

  cudaCapabilities ? config.cudaCapabilities or [ ],
  cudaSupport ? config.cudaSupport,
  rocmSupport ? config.rocmSupport,
  rocmGpuTargets ? rocmPackages.clr.localGpuTargets or rocmPackages.clr.gpuTargets,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  ${if rocmSupport then "variant" else null} = "rocm";
  inherit cudaCapabilities cudaPackages cudaSupport;
  inherit withSamples withTests;

  build-system = [ jaxlib ]; # XLA's FFI headers
  dependencies = [
    jax
    numpy
  ]
  ++ lib.optionals cudaSupport jax.optional-dependencies.cuda;
  optional-dependencies = {
    optax = [ optax ];
    torch = [ torch ];
  };

  buildInputs = lib.optionals rocmSupport [ rocmPackages.clr ];
  cmakeFlags = lib.optionals rocmSupport [
    (lib.cmakeBool "FRAZIL_HIP" true)
    (lib.cmakeFeature "CMAKE_HIP_COMPILER" "${rocmPackages.clr.hipClangPath}/clang++")
    # CMake would ask hipconfig, which strictDeps keeps off the PATH.
    (lib.cmakeFeature "CMAKE_HIP_COMPILER_ROCM_ROOT" "${rocmPackages.clr}")
    (lib.cmakeFeature "CMAKE_HIP_ARCHITECTURES" (lib.concatStringsSep ";" rocmGpuTargets))
  ];
  meta.broken = cudaSupport && rocmSupport; # A build serves one kind of GPU.

  enabledTestPaths = [ "tests/test_native.py" ];
  # The tests' oracles.
  suiteInputs = [
    cryptography
    pycryptodome
    scipy
  ];
  peerInputs = [
    flax
    numpyro
    optax
    orbax-checkpoint
    scikit-learn
    torch
  ];
}
