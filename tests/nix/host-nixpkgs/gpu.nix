# cudaPackages, from NVIDIA's wheels, and rocmPackages, from Debian's HIP.
{
  config,
  fromHost,
  lib,
  stdenv,
}:
let
  unfree =
    name:
    if config.allowUnfree || config.allowUnfreePredicate { meta.license.shortName = "CUDA EULA"; } then
      fromHost name { }
    else
      throw "${name} has an unfree licence";
in
{
  _cuda.lib.allowUnfreeCudaPredicate = package: package.meta.license.shortName == "CUDA EULA";

  cudaPackages =
    lib.genAttrs [
      "cccl"
      "cuda_cudart"
      "cuda_nvcc"
      "cuda_nvrtc"
      "cudnn"
      "libcublas"
      "libcufft"
      "libcusolver"
      "libcusparse"
      "libnvjitlink"
      "nccl"
    ] unfree
    // {
      backendStdenv = stdenv;
      cudaAtLeast = lib.versionAtLeast "13.0";
      cudaMajorMinorVersion = "13.0";
      cudaMajorVersion = "13";
      cudaNamePrefix = "cuda13.0";
      # Only its source: nixpkgs' package compiles all its samples and tests.
      cudnn-frontend = {
        src = fromHost "cudnn-frontend" { };
        version = "1.25.0";
      };
    };

  rocmPackages.clr =
    let
      clr = fromHost "clr" {
        # Debian spreads over /usr what nixpkgs keeps under one root.
        setupHook = ''
          libraries=/usr/lib/$(cc -dumpmachine)
          export HIP_PLATFORM=amd
          export HIPFLAGS="--rocm-path=/usr --rocm-device-lib-path=$libraries/amdgcn/bitcode"
          # The packages that nixpkgs' clr propagates.
          export CMAKE_PREFIX_PATH=$CMAKE_PREFIX_PATH:$libraries/cmake:/usr/lib/cmake/AMDDeviceLibs
          cmakeFlags+=("-DCMAKE_HIP_COMPILER_ROCM_LIB=$libraries")
        '';
      };
    in
    clr
    // {
      gpuTargets = [ "gfx90a" ];
      hipClangPath = "${clr}/bin";
    };

  addDriverRunpath.driverLink = "/run/opengl-driver";
  autoAddDriverRunpath = fromHost "auto-add-driver-runpath-hook" {
    prefix = "";
    setupHook = "postFixupHooks+=('forEachELF patchelf --add-rpath /run/opengl-driver/lib')";
  };
}
