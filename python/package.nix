{
  buildPythonPackage,
  lib,
  matplotlib,
  pytestCheckHook,
  scikit-build-core,
  tqdm,
}:
let
  source = import ../nix/source.nix lib ./.;
in
buildPythonPackage (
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

    nativeCheckInputs = [ pytestCheckHook ];
    pythonImportsCheck = [ "frazil.toolkit" ];

    meta = source.meta // {
      mainProgram = "frazil";
    };
  }
)
