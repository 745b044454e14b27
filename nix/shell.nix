# Everything that building and testing the packages takes, but not the packages themselves.
{
  clang-tools,
  config,
  cudaPackages,
  lib,
  mkShell,
  python3Packages,
  ruff,
}:
let
  inherit (python3Packages)
    frazil-chacha
    frazil-fft
    frazil-tensor
    frazil-toolkit
    ;
  extensions = [
    frazil-chacha
    frazil-fft
    frazil-tensor
  ];
  shell =
    if config.cudaSupport then mkShell.override { stdenv = cudaPackages.backendStdenv; } else mkShell;
  cmakeFlags = lib.unique (lib.concatMap (package: package.cmakeFlags) extensions);
in
shell {
  inputsFrom = extensions ++ [ frazil-toolkit ];
  packages = [
    clang-tools
    python3Packages.mypy
    python3Packages.pip
    ruff
  ]
  ++ frazil-toolkit.optional-dependencies.demo;

  # scikit-build-core reads this, so `pip install` configures as the derivations do.
  env.CMAKE_ARGS = lib.concatStringsSep " " cmakeFlags;
}
