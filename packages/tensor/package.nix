{
  buildFrazilExtension,
  config,
  lib,
  mpi4py,
  numpy,
  onnx,
  openblas,
  safetensors,
  scikit-learn,
  scipy,

  cudaSupport ? config.cudaSupport,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  inherit cudaSupport withSamples withTests;

  cudaComponents = [
    "cublas"
    "cublasLt"
    "cudnn"
    "cudnn_frontend"
    "cufft"
    "cusolver"
    "nccl"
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
  optional-dependencies = {
    mpi = [ mpi4py ];
    onnx = [ onnx ];
  };

  # Tests against absent peers skip. safetensors is built against PyTorch, which with cudaSupport
  # takes hours.
  nativeCheckInputs = [
    scikit-learn
    scipy
  ]
  ++ lib.optionals (!config.cudaSupport) [ safetensors ];
}
