{
  buildFrazilExtension,
  config,
  cudaPackages,
  jax,
  jaxlib,
  lib,
  matplotlib,
  mpi,
  numpy,
  scipy,

  cudaCapabilities ? config.cudaCapabilities or [ ],
  cudaSupport ? config.cudaSupport,
  # nixpkgs has no cuDecomp. This takes a build of 0.7 that was made with `mpi`.
  cudecomp ? null,
  withSamples ? true,
  withTests ? true,
}:
let
  withCudecomp = cudecomp != null;
in
assert lib.assertMsg (withCudecomp -> cudaSupport) "frazil-fft: cudecomp needs cudaSupport = true";
buildFrazilExtension {
  folder = ./.;
  inherit cudaCapabilities cudaPackages;
  inherit cudaSupport withSamples withTests;

  cudaComponents = [
    "cufft"
    "nvrtc"
  ];
  build-system = [ jaxlib ]; # XLA's FFI headers
  dependencies = [
    jax
    numpy
  ]
  ++ lib.optionals cudaSupport jax.optional-dependencies.cuda;

  buildInputs = lib.optionals withCudecomp [
    cudecomp
    mpi
  ];
  cmakeFlags = lib.optionals withCudecomp [
    (lib.cmakeFeature "CUDECOMP_ROOT" "${lib.getLib cudecomp}")
    # nixpkgs' CMake does not search buildInputs for programs.
    (lib.cmakeFeature "MPI_CXX_COMPILER" "${lib.getDev mpi}/bin/mpicxx")
  ];

  enabledTestPaths = [ "tests/test_native.py" ];
  suiteInputs = [
    matplotlib # The samples draw.
    scipy # The tests' oracle.
  ];
}
