# The checks of one built package. None of them compiles it again.
{
  lib,
  pytest,
  python,
  stdenv,
  writableTmpDirAsHomeHook,

  package,
  # What its pytest suite takes.
  inputs,
  module ? null,
  programOutputs ? [ ],
}:
let
  # By name, package.tests could be passthru.tests.
  output = name: lib.head (lib.filter (output: output.outputName == name) package.all);

  check =
    name: attrs: script:
    stdenv.mkDerivation (
      {
        name = "${package.pname}-check-${name}";
        buildCommand = ''
          ${script}
          touch "$out"
        '';
      }
      // attrs
      // {
        nativeBuildInputs = [ writableTmpDirAsHomeHook ] ++ attrs.nativeBuildInputs or [ ];
      }
    );

  suite = {
    inherit (package) src;
    sourceRoot = package.sourceRoot or null;
    nativeBuildInputs = [
      package
      pytest
      python
    ]
    ++ inputs;
  };
  runSuite = ''
    unpackPhase
    cd "$sourceRoot"
    runHook preCheck
    python -P -m pytest -q
  '';
  runPrograms = name: ''
    for program in ${output name}/bin/*; do "$program"; done
  '';
in
{
  checks =
    lib.genAttrs programOutputs (name: check name { } (runPrograms name))
    // {
      pytest = check "pytest" suite runSuite;
    }
    // lib.optionalAttrs (module != null) {
      split = check "split" { nativeBuildInputs = [ python ]; } ''
        python ${./check-split.py} ${module} ${package}/${python.sitePackages} ${package.dist} \
          ${toString (map output programOutputs)}
      '';
    };

  gpuCheck = check "gpu" (
    suite
    // {
      requiredSystemFeatures = [ "cuda" ];
      env.FRAZIL_REQUIRE_GPU = "1";
    }
  ) (runSuite + lib.concatStringsSep "" (map runPrograms programOutputs));
}
