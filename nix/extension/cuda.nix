# What CUDA adds to a build, from the manifest.
{
  autoAddDriverRunpath,
  lib,
  pkgs,
  runCommand,

  cudaCapabilities,
  cudaComponents,
  cudaPackages,
  dependencies,
  pname,
}:
let
  inherit (lib) cmakeFeature concatStringsSep;
  manifest = lib.importJSON ../../packages/common/python/cuda-manifest.json;
  require = holds: message: lib.assertMsg holds "${pname}: ${message}";

  entry = component: manifest.components.${component};
  withUses = component: [ component ] ++ lib.concatMap withUses (entry component).uses;
  used = lib.unique (lib.concatMap withUses cudaComponents);
  loaded = lib.filter (component: (entry component).kind == "library") used;
  unknown = lib.filter (component: !(manifest.components.${component} or { } ? nixpkgs)) cudaComponents;

  # Building nixpkgs' package compiles all its samples and tests.
  frontEndHeaders = runCommand "cudnn-frontend-headers-${cudaPackages.cudnn-frontend.version}" { } ''
    mkdir "$out"
    cp -rL ${cudaPackages.cudnn-frontend.src}/include "$out"
  '';
  packageOf =
    component:
    if component == "cudnn_frontend" then frontEndHeaders else cudaPackages.${(entry component).nixpkgs};

  # Only our own kernels depend on these, so NCCL and JAX stay those of the binary cache.
  architectures =
    if cudaCapabilities == [ ] then
      manifest.architectures
    else
      map (builtins.replaceStrings [ "." ] [ "" ]) cudaCapabilities;
  isCapability = text: builtins.isString text && builtins.match "[0-9]+\\.[0-9][af]?" text != null;

  oldest = manifest.toolkits.${cudaPackages.cudaMajorVersion}.oldest or null;
  oldestOfEach = map (toolkit: toolkit.oldest) (builtins.attrValues manifest.toolkits);

  # The plugin loads the libraries of pkgs.cudaPackages, whatever this package was given.
  hasJaxFor12 = lib.any (package: package.pname or "" == "jax-cuda12-plugin") dependencies;
  isAll12 = cudaPackages.cudaMajorVersion == "12" && pkgs.cudaPackages.cudaMajorVersion == "12";
in
{
  # True, or an error that says why not.
  isSupported =
    require (cudaPackages ? cccl) ''
      this nixpkgs is too old for CUDA builds: it has no cudaPackages.cccl, which was named cuda_cccl
      until June 2026. Use a later one, such as the revision in frazil's flake.lock.''
    && require (oldest != null && cudaPackages.cudaAtLeast oldest) ''
      CUDA ${cudaPackages.cudaMajorMinorVersion} is not supported. Pass cudaPackages of ${concatStringsSep " or " oldestOfEach}, or a later minor version.''
    && require (hasJaxFor12 -> isAll12) ''
      JAX cannot use CUDA 13 in this nixpkgs, whose only plugin is jax-cuda12-plugin. Use CUDA 12, or
      a nixpkgs with https://github.com/NixOS/nixpkgs/pull/560004 and CUDA 13 as its cudaPackages.''
    && require (unknown == [ ]) ''
      cudaComponents has ${concatStringsSep ", " unknown}, which the CUDA manifest has no package for.''
    && require (builtins.isList cudaCapabilities && lib.all isCapability cudaCapabilities) ''
      cudaCapabilities is ${builtins.toJSON cudaCapabilities}; give a list such as [ "8.6" "9.0" ].'';

  nativeBuildInputs = [
    autoAddDriverRunpath # The static runtime opens libcuda through the module's RUNPATH.
    cudaPackages.cuda_nvcc
  ];

  buildInputs = lib.unique (map packageOf ([ "cccl" "cudart" ] ++ used));

  cmakeFlags = [
    (cmakeFeature "CMAKE_CUDA_ARCHITECTURES" (concatStringsSep ";" architectures))
  ]
  ++ map (
    component: cmakeFeature "FRAZIL_${component}_LIBRARY_DIR" "${lib.getLib (packageOf component)}/lib"
  ) loaded;
}
