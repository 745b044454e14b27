{
  buildFrazilExtension,
  config,
  lib,
  numpy,
  openblasCompat,
  scikit-learn,

  cudaSupport ? config.cudaSupport,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  inherit cudaSupport withSamples withTests;

  cudaComponents = [
    "cublasLt"
    "cudnn"
    "cudnn_frontend"
    "nvrtc"
  ];

  # Not openblas, whose integers are 64 bits wide on x86_64.
  buildInputs = [ openblasCompat ];
  cmakeFlags = [ (lib.cmakeFeature "FRAZIL_BLAS" "system") ];
  dependencies = [ numpy ];

  nativeCheckInputs = [ scikit-learn ];
}
