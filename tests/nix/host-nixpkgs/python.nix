# python3 and its package set: one prefix a distribution, with that distribution's requirements.
{ callPackageWith, extend, fromHost, host, pkgs }:
let
  interpreter = fromHost "python3" { };

  builderWith = stdenv: {
    override = arguments: builderWith arguments.stdenv;
    __functor =
      _: definition:
      stdenv.mkDerivation (
        finalAttrs:
        let
          attrs = if builtins.isFunction definition then definition finalAttrs else definition;
          python = {
            build-system = attrs.build-system or [ ];
            dependencies = attrs.dependencies or [ ];
            optional-dependencies = attrs.optional-dependencies or { };
          };
        in
        assert attrs.pyproject;
        removeAttrs attrs (builtins.attrNames python ++ [ "nativeCheckInputs" ])
        // {
          outputs = attrs.outputs or [ "out" ] ++ [ "dist" ];
          env = { LANG = "C.UTF-8"; } // attrs.env or { };
          nativeBuildInputs =
            [
              packages.build
              packages.installer
            ]
            ++ attrs.nativeBuildInputs or [ ]
            ++ python.build-system
            ++ attrs.nativeCheckInputs or [ ];
          propagatedBuildInputs = python.dependencies ++ [ interpreter ];
          passthru = python // attrs.passthru or { };
        }
      );
  };

  packages = extend (
    self:
    builtins.mapAttrs (
      name: requirements:
      fromHost "python-${name}" {
        propagatedBuildInputs = map (requirement: self.${requirement}) requirements;
        # JAX's CUDA plugin is the one extra that a derivation asks for, and the host lacks it.
        passthru.optional-dependencies = pkgs.lib.optionalAttrs (name == "jax") { cuda = [ ]; };
      }
    ) host.pythonPackages
    // {
      # In nixpkgs these two only wrap the programs; PyPI's would look for them beside Python.
      inherit (pkgs) cmake ninja;
      buildPythonPackage = builderWith pkgs.stdenv;
      callPackage = callPackageWith (pkgs // self);
      pytestCheckHook = pkgs.runCommand "pytest-check-hook" { propagatedBuildInputs = [ self.pytest ]; } ''
        mkdir -p "$out/nix-support"
        echo 'installCheckPhase() { python -m pytest -q; }' >"$out/nix-support/setup-hook"
      '';
    }
  ) pkgs.pythonPackagesExtensions;

  withPackages =
    choose:
    pkgs.runCommand "python3-env" { buildInputs = choose packages ++ [ interpreter ]; } ''
      mkdir -p "$out/bin"
      for input in "''${buildInputs[@]}"; do
        for program in "$input"/bin/*; do
          [[ -x $program ]] || continue
          wrapper=$out/bin/''${program##*/}
          printf '#!/bin/sh\nPYTHONPATH=%s exec %s "$@"\n' "$PYTHONPATH" "$program" >"$wrapper"
          chmod +x "$wrapper"
        done
      done
    '';
in
interpreter
// {
  inherit withPackages;
  pkgs = packages;
}
