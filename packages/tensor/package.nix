{
  buildFrazilExtension,
  callPackage,
  config,
  cudaPackages,
  jax,
  lib,
  mpi,
  mpi4py,
  mpiCheckPhaseHook,
  mpmath,
  numpy,
  onnx,
  onnxruntime,
  peft,
  pillow,
  pkgs,
  safetensors,
  scikit-learn,
  scipy,
  timm,
  torch,
  torchvision,
  transformers,

  cudaCapabilities ? config.cudaCapabilities or [ ],
  cudaSupport ? config.cudaSupport,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  inherit cudaCapabilities cudaPackages cudaSupport;
  inherit withSamples withTests;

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

  buildInputs = [ (callPackage ../../nix/openblas.nix { }) ];
  cmakeFlags = [ (lib.cmakeFeature "FRAZIL_BLAS" "system") ];
  dependencies = [ numpy ];
  optional-dependencies = {
    images = [ pillow ];
    mpi = [ mpi4py ];
    onnx = [ onnx ];
    torch = [ torch ]; # For from_torch, torch.compile's back end, and jobs that torchrun starts.
  };

  enabledTestPaths = [ "tests/cpu/test_cpu_products.py" ];
  suiteInputs = [
    onnx
    pillow
    scikit-learn
    scipy
  ];
  peerInputs = [
    jax
    mpi
    mpi4py
    mpiCheckPhaseHook # Lets mpirun start in the sandbox.
    mpmath
    onnxruntime
    peft
    pkgs.graphviz # The program, not Python's package.
    safetensors
    timm
    torch
    torchvision
    transformers
  ];
}
