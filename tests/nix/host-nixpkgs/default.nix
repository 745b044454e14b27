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
  fromHost = import ./from-host.nix { inherit host system; };
  stdenv = import ./stdenv.nix {
    inherit host lib system;
    cc = fromHost "cc" { } // {
      cc = fromHost "gcc" { prefix = ""; };
    };
  };
  stdenvNoCC = import ./stdenv.nix {
    inherit host lib system;
    cc = null;
  };
  fullConfig = {
    allowUnfree = false;
    allowUnfreePredicate = _: false;
    cudaCapabilities = [ ];
    cudaSupport = false;
    rocmSupport = false;
  }
  // (if builtins.isFunction config then config { pkgs = all; } else config);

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
    stdenvNoCC.mkDerivation (attrs // { inherit buildCommand name; });

  shellWith = shellStdenv: {
    override = arguments: shellWith arguments.stdenv;
    __functor =
      _:
      {
        env ? { },
        inputsFrom ? [ ],
        packages ? [ ],
        shellHook ? "",
      }:
      let
        merged = kind: lib.concatMap (package: package.${kind} or [ ]) inputsFrom;
      in
      shellStdenv.mkDerivation {
        inherit env shellHook;
        name = "nix-shell";
        nativeBuildInputs = packages ++ merged "nativeBuildInputs";
        buildInputs = merged "buildInputs";
        propagatedBuildInputs = merged "propagatedBuildInputs";
        buildCommand = ''touch "$out"'';
      };
  };

  all = extend base overlays;
  base =
    pkgs:
    lib.genAttrs [
      "catch2_3"
      "clang-tools"
      "cmake"
      "deadnix"
      "mpi"
      "ninja"
      "nixfmt-tree"
      "ruff"
      "statix"
    ] (name: fromHost name { })
    # Tools that the builds find anyway, or whose tests skip without them.
    // lib.genAttrs [
      "bashInteractive"
      "coreutils"
      "graphviz"
      "mpiCheckPhaseHook"
      "patchelf"
      "pkg-config"
    ] (name: fromHost name { prefix = ""; })
    // import ./gpu.nix {
      inherit fromHost lib stdenv;
      config = fullConfig;
    }
    // {
      inherit lib pkgs runCommand stdenv;
      config = fullConfig;
      callPackage = callPackageWith pkgs;
      mkShell = shellWith stdenv;
      openblas = fromHost "openblas" { } // {
        version = "0.3";
        override =
          { blas64, singleThreaded }:
          assert !blas64 && singleThreaded;
          pkgs.openblas;
      };

      # An image of links to the host would run nowhere else. This only describes it.
      dockerTools =
        lib.genAttrs [ "binSh" "fakeNss" "usrBinEnv" ] (name: fromHost name { prefix = ""; })
        // {
          streamLayeredImage =
            image:
            runCommand "stream-${image.name}" {
              description = builtins.toJSON image;
            } ''echo "$description" >"$out"'';
        };
      writableTmpDirAsHomeHook = fromHost "writable-tmpdir-as-home-hook" {
        prefix = "";
        setupHook = "[[ -w $HOME ]] || export HOME=$(mktemp -d)";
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
    };
in
all
