# Builds that must fail, each with a pattern that its log must match. `check` runs them.
let
  frazil = builtins.getFlake (builtins.getEnv "FRAZIL_FLAKE");
  instance =
    config:
    import (builtins.getEnv "FRAZIL_NIXPKGS") {
      inherit config;
      system = builtins.currentSystem;
      overlays = [ frazil.overlays.default ];
    };
  cpu = instance { };
  cuda = instance {
    allowUnfree = true;
    cudaSupport = true;
  };
  inherit (cpu.python3Packages) frazil-chacha frazil-tensor;
  chachaCuda = cuda.python3Packages.frazil-chacha;

  # The package, less one of the inputs that it declares.
  without = package: input: expected: {
    inherit expected;
    build = package.overrideAttrs (
      previous:
      cpu.lib.genAttrs [ "buildInputs" "nativeBuildInputs" ] (
        kind: builtins.filter (other: builtins.match "(host-)?${input}" other.name or "" == null) previous.${kind}
      )
    );
  };

  # The package's wheel, installed again with one thing wrong, which saves compiling it.
  spoiled = package: fault: expected: {
    inherit expected;
    build = package.overrideAttrs (previous: {
      buildPhase = "cp -r --no-preserve=mode ${package.dist} dist";
      postInstall = ''
        mkdir "$samples" "$tests"
        module=$(find "$out" -name '_native*.so')
        ${fault}
      '';
      # The fault comes after RUNPATHs have been shrunk, as one from a fixup hook would.
      postFixup = ''[[ -z $runpath ]] || patchelf --set-rpath "$runpath" "$module"'';
      nativeBuildInputs = builtins.filter (
        input: input.name or "" != "host-pytest-check-hook"
      ) previous.nativeBuildInputs;
    });
  };
  # The package, given arguments that it must refuse before anything is built.
  given = package: arguments: expected: {
    inherit expected;
    build = package.override arguments;
  };
  inherit (cpu.python3Packages) jax;

  forbidden = "is not allowed to refer to the following paths";
in
{
  cpu = {
    bad-capability = given chachaCuda { cudaCapabilities = [ "sm_90" ]; } "give a list such as";
    jax-with-cuda-13 = given chachaCuda {
      jax = jax // {
        optional-dependencies.cuda = [ (jax // { pname = "jax-cuda12-plugin"; }) ];
      };
    } "JAX cannot use CUDA 13";
    old-cuda = given chachaCuda {
      cudaPackages = cuda.cudaPackages // {
        cudaAtLeast = cpu.lib.versionAtLeast "12.8";
        cudaMajorMinorVersion = "12.8";
        cudaMajorVersion = "12";
      };
    } "CUDA 12.8 is not supported";
    old-jax = given frazil-chacha {
      jax = jax // {
        version = "0.8.0";
      };
    } "too old: it has jax 0.8.0";
    old-nixpkgs = given chachaCuda {
      cudaPackages = removeAttrs cuda.cudaPackages [ "cccl" ];
    } "too old for CUDA builds";

    without-catch2 = without frazil-chacha "catch2_3" "provided by \"Catch2\"";
    without-jaxlib = without (frazil-chacha.overrideAttrs (_: {
      propagatedBuildInputs = [ cpu.python3 ];
    })) "python-jaxlib" "no attribute 'submodule_search_locations'";
    without-nanobind = without frazil-chacha "python-nanobind" "No module named 'nanobind'";
    without-openblas = without frazil-tensor "frazil-openblas-.*" "Could not find .*OPENBLAS";

    compiler-in-closure = spoiled frazil-chacha ''command -v c++ >"$tests/compiler"'' forbidden;
    libcuda-linked =
      spoiled frazil-chacha ''patchelf --add-needed libcuda.so.1 "$module"''
        "links libcuda";
    program-in-out = spoiled frazil-chacha ''install -D /dev/null "$out/bin/a-tests"'' "was left in";
    stubs-in-runpath = spoiled frazil-chacha "runpath=/cuda/lib/stubs" "has stubs in its RUNPATH";
    tests-in-out = spoiled frazil-chacha ''ln -s "$tests" "$out/tests"'' forbidden;
  };

  cuda = {
    without-cudart = without chachaCuda "cuda_cudart" "cuda_runtime.h: No such file";
    without-cudnn = without cuda.python3Packages.frazil-tensor "cudnn" "cudnn.h was not found";
    without-cufft = without cuda.python3Packages.frazil-fft "libcufft" "cufft.h was not found";
    without-driver-runpath =
      without (spoiled chachaCuda "" "").build "auto-add-driver-runpath-hook"
        "lacks /run/opengl-driver/lib";
    without-nvcc = without chachaCuda "cuda_nvcc" "Failed to find nvcc|No CMAKE_CUDA_COMPILER";

    nvcc-in-closure = spoiled chachaCuda ''command -v nvcc >"$out/compiler"'' forbidden;
  };
}
