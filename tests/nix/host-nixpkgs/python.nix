# python3 and its package set: one prefix a distribution, with that distribution's requirements.
{
  callPackageWith,
  extend,
  fromHost,
  host,
  pkgs,
}:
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
          name = "python3-" + attrs.name or "${attrs.pname}-${attrs.version}";
          env = {
            LANG = "C.UTF-8";
          }
          // attrs.env or { };
          nativeBuildInputs = [
            packages.build
            packages.installer
          ]
          ++ attrs.nativeBuildInputs or [ ]
          ++ python.build-system
          ++ pkgs.lib.optionals (attrs.doCheck or true) attrs.nativeCheckInputs or [ ];
          propagatedBuildInputs = python.dependencies ++ [ interpreter ];
          passthru = python // attrs.passthru or { };
        }
      );
  };

  # Packages that are empty here, so that the tests which need them skip.
  absent = pkgs.lib.genAttrs [
    "flax"
    "mpi4py"
    "mpmath"
    "numpyro"
    "onnx"
    "onnxruntime"
    "optax"
    "orbax-checkpoint"
    "peft"
    "timm"
    "torch"
    "torchvision"
    "transformers"
  ] (name: fromHost "python-${name}" { prefix = ""; });

  packages = extend (
    self:
    absent
    // builtins.mapAttrs (
      pname:
      { requirements, version }:
      fromHost "python-${pname}" { propagated = map (requirement: self.${requirement}) requirements; }
      // {
        inherit pname version;
      }
      # JAX's CUDA plugin is the one extra that a derivation asks for, and the host lacks it.
      // pkgs.lib.optionalAttrs (pname == "jax") { optional-dependencies.cuda = [ ]; }
    ) host.pythonPackages
    // {
      # In nixpkgs these two only wrap the programs; PyPI's would look for them beside Python.
      inherit (pkgs) cmake ninja;
      buildPythonPackage = builderWith pkgs.stdenv;
      callPackage = callPackageWith (pkgs // self);
      python = pkgs.python3;
      pytestCheckHook = fromHost "pytest-check-hook" {
        prefix = "";
        propagated = [ self.pytest ];
        setupHook = ''appendToVar preDistPhases 'python -m pytest -q "''${enabledTestPaths[@]}"' '';
      };
    }
  ) pkgs.pythonPackagesExtensions;

  environmentOf = choose: {
    buildInputs = choose packages ++ [ interpreter ];
    passthru.python = pkgs.python3;
  };
  withPackages =
    choose:
    pkgs.runCommand "python3-env" (environmentOf choose) ''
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
  inherit (host) sitePackages;
  pkgs = packages;
}
