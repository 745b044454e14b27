# Everything that building and testing a package takes, but not the package itself.
{
  addDriverRunpath,
  lib,
  mkShell,
  pip,
  python,
  stdenv,

  cudaSupport,
  package,
  variant,

  # More packages to work on, and more tools.
  siblings ? [ ],
  tools ? [ ],
}:
let
  inputsFrom = [ package ] ++ siblings;
  gather = name: lib.unique (lib.concatMap (package: package.${name} or [ ]) inputsFrom);
in
mkShell.override { inherit stdenv; } {
  inherit inputsFrom;
  packages = [ pip ] ++ gather "suiteInputs" ++ tools;

  # scikit-build-core reads this, so `pip install` configures as the derivations do.
  env.CMAKE_ARGS = lib.concatStringsSep " " (gather "cmakeFlags");

  shellHook = ''
    export PIP_PREFIX=$PWD/build/shell${lib.optionalString (variant != null) "-${variant}"}
    export PATH=$PIP_PREFIX/bin:$PATH
    export PYTHONPATH=$PIP_PREFIX/${python.sitePackages}:$PYTHONPATH
  ''
  # Only a derivation's fixup phase puts the driver on a module's RUNPATH.
  + lib.optionalString cudaSupport ''
    export LD_LIBRARY_PATH=${addDriverRunpath.driverLink}/lib''${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  '';
}
