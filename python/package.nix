{
  buildPythonPackage,
  callPackage,
  lib,
  matplotlib,
  pkgs,
  pytestCheckHook,
  scikit-build-core,
  tqdm,
}:
let
  source = (import ../nix/source.nix lib ./.).attrs;
in
buildPythonPackage (
  finalAttrs:
  source
  // {
    __structuredAttrs = true;
    strictDeps = true;
    pyproject = true;

    build-system = [ scikit-build-core ];
    optional-dependencies.demo = [
      matplotlib
      tqdm
    ];

    doCheck = true;
    nativeCheckInputs = [ pytestCheckHook ];
    enabledTestPaths = [ "tests/test_manifest.py" ];
    pythonImportsCheck = [ "frazil.toolkit" ];

    passthru = {
      inherit
        (callPackage ../nix/extension/checks.nix {
          package = finalAttrs.finalPackage;
          inputs = [ pkgs.pkg-config ];
        })
        checks
        ;
    };

    meta = source.meta // {
      mainProgram = "frazil";
    };
  }
)
