# Building a package runs its pytest suite; the other checks use the built outputs.
pkgs:
let
  inherit (pkgs) lib python3Packages runCommand;

  checksOf =
    name:
    let
      package = python3Packages."frazil-${name}";
      run =
        output: program:
        runCommand "frazil-${name}-run-${output}" { } ''
          ${lib.getOutput output package}/bin/frazil-${name}-${program}
          touch "$out"
        '';
    in
    {
      "${name}" = package;
      "${name}-catch2" = run "tests" "tests";
      "${name}-sample" = run "samples" "sample";
    };
in
checksOf "chacha"
// checksOf "fft"
// checksOf "tensor"
// {
  toolkit = python3Packages.frazil-toolkit;

  # All four packages, from their separate prefixes, in one Python.
  demo = runCommand "frazil-demo" { nativeBuildInputs = [ pkgs.frazil ]; } ''
    export HOME=$TMPDIR
    mkdir "$out"
    frazil doctor
    frazil demo --steps 20 --output "$out/demo.png"
  '';
}
