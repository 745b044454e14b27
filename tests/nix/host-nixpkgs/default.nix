# Called as nixpkgs is. It has only names that nixpkgs has too, and a build sees only the inputs
# that it declares. ../prefixes.py writes host.json.
{
  system,
  config ? { },
  overlays ? [ ],
}:
let
  lib = import ./lib.nix;
  host = lib.importJSON ./host.json;
  stdenv = import ./stdenv.nix { inherit host lib system; };

  extend =
    base: extensions:
    let
      final = builtins.foldl' (prev: extension: prev // extension final prev) (base final) extensions;
    in
    final;

  callPackageWith =
    scope: file: arguments:
    let
      function = import file;
      result = function (builtins.intersectAttrs (builtins.functionArgs function) scope // arguments);
      override = changes: callPackageWith scope file (arguments // changes);
    in
    if builtins.isFunction result then result else result // { inherit override; };

  runCommand =
    name: attrs: buildCommand:
    stdenv.mkDerivation (attrs // { inherit buildCommand name; });

  # It evaluates whether or not the host has the prefix, and builds only if it has.
  fromHost =
    name: attrs:
    runCommand "host-${name}" attrs ''
      [[ -d "${host.prefixes}/${name}" ]] || { nixErrorLog "the host set lacks ${name}"; exit 1; }
      mkdir "$out"
      find "${host.prefixes}/${name}" -mindepth 1 -maxdepth 1 -exec ln -s -t "$out" {} +
    '';
  allFromHost = names: lib.genAttrs names (name: fromHost name { });

  shellWith = shellStdenv: {
    override = arguments: shellWith arguments.stdenv;
    __functor =
      _:
      {
        env ? { },
        inputsFrom ? [ ],
        packages ? [ ],
      }:
      let
        merged = kind: lib.concatMap (package: package.${kind} or [ ]) inputsFrom;
      in
      shellStdenv.mkDerivation {
        inherit env;
        name = "nix-shell";
        nativeBuildInputs = packages ++ merged "nativeBuildInputs";
        buildInputs = merged "buildInputs";
        propagatedBuildInputs = merged "propagatedBuildInputs";
        buildCommand = ''touch "$out"'';
      };
  };
in
extend (
  pkgs:
  allFromHost [
    "autoAddDriverRunpath"
    "catch2_3"
    "clang-tools"
    "cmake"
    "ninja"
    "ruff"
  ]
  // {
    inherit lib runCommand stdenv;
    config = {
      cudaSupport = false;
    }
    // config;
    callPackage = callPackageWith pkgs;
    mkShell = shellWith stdenv;
    openblas.override =
      { blas64, singleThreaded }:
      assert !blas64 && singleThreaded;
      fromHost "openblas" { };

    cudaPackages =
      allFromHost [
        "cccl"
        "cuda_cudart"
        "cuda_nvcc"
        "cuda_nvrtc"
        "cudnn"
        "cudnn-frontend"
        "libcublas"
        "libcufft"
      ]
      // {
        backendStdenv = stdenv;
        cudaNamePrefix = "cuda13.0";
        flags.cmakeCudaArchitecturesString = "90";
      };

    pythonPackagesExtensions = [ ];
    python3Packages = pkgs.python3.pkgs;
    python3 = import ./python.nix {
      inherit
        callPackageWith
        extend
        fromHost
        host
        pkgs
        ;
    };
  }
) overlays
