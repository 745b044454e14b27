# The `frazil` command, with every package and what the demo needs behind it.
{ python3, runCommand }:
let
  environment = python3.withPackages (
    ps:
    [
      ps.frazil-chacha
      ps.frazil-fft
      ps.frazil-tensor
      ps.frazil-toolkit
    ]
    ++ ps.frazil-toolkit.optional-dependencies.demo
  );
  toolkit = python3.pkgs.frazil-toolkit;
in
runCommand "frazil-${toolkit.version}"
  {
    passthru = { inherit environment; };
    meta = {
      inherit (toolkit.meta) description license mainProgram;
    };
  }
  ''
    mkdir -p "$out/bin"
    ln -s ${environment}/bin/frazil "$out/bin/frazil"
  ''
