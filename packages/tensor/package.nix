{
  buildFrazilExtension,
  config,
  lib,
  numpy,
  openblas,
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

  # By default its integers are 64 bits wide on x86_64, and it uses OpenMP, which hangs in a forked
  # child. The threads are frazil's own.
  buildInputs = [
    (openblas.override {
      blas64 = false;
      singleThreaded = true;
    })
  ];
  cmakeFlags = [ (lib.cmakeFeature "FRAZIL_BLAS" "system") ];
  dependencies = [ numpy ];

  nativeCheckInputs = [ scikit-learn ];
}
