# Building a package runs only its quickest tests. These run the rest, on the built outputs.
{
  frazil,
  nixpkgs,
  system,
}:
let
  pkgs = frazil.legacyPackages.${system};
  inherit (pkgs) lib python3 python3Packages;

  check =
    name: nativeBuildInputs: script:
    pkgs.runCommand "frazil-check-${name}"
      { nativeBuildInputs = nativeBuildInputs ++ [ pkgs.writableTmpDirAsHomeHook ]; }
      ''
        mkdir "$out"
        ${script}
      '';

  # The package, and each of its own checks under its name.
  withChecks =
    name: package:
    {
      ${name} = package;
    }
    // lib.mapAttrs' (kind: lib.nameValuePair "${name}-${kind}") package.checks;

  packagesOf =
    template: ((import (template + "/flake.nix")).outputs { inherit frazil nixpkgs; }).packages.${system};
  consumer = packagesOf ./templates/default;

  # What the arguments of a package make of it. These are evaluated, never built.
  argumentsWork =
    name:
    let
      package = pkgs.pkgsCuda.python3Packages.${name};
      hasFlag = option: value: drv: lib.elem (lib.cmakeFeature option value) drv.cmakeFlags;
      builtFor = hasFlag "CMAKE_CUDA_ARCHITECTURES";
      narrow = package.override { cudaCapabilities = [ "8.6" ]; };
      paths = drv: map toString (drv.buildInputs ++ drv.propagatedBuildInputs);
      bare = package.override {
        withSamples = false;
        withTests = false;
      };
      renamed = package.override {
        cudaPackages = pkgs.pkgsCuda.cudaPackages // {
          cudaNamePrefix = "other";
        };
      };
    in
    assert hasFlag "FRAZIL_CUDA" "system" package;
    assert builtFor "86" narrow && paths narrow == paths package;
    assert builtins.match ".*-other-${name}-.*" renamed.name != null;
    assert toString bare.outputs == "out dist";
    lib.elem "cuda" package.gpuCheck.requiredSystemFeatures;
in
withChecks "chacha" python3Packages.frazil-chacha
// withChecks "fft" python3Packages.frazil-fft
// withChecks "tensor" python3Packages.frazil-tensor
// withChecks "toolkit" python3Packages.frazil-toolkit
// withChecks "extension" (packagesOf ./templates/extension).default
// {
  demo = check "demo" [ pkgs.frazil ] ''
    frazil doctor
    frazil demo --steps 20 --output "$out/demo.png"
  '';

  # Another OpenBLAS, loaded first, does not take the place of frazil-tensor's.
  openblas = check "openblas" [ (python3.withPackages (ps: [ ps.frazil-tensor ])) ] ''
    python - <<'PYTHON'
    import ctypes, pathlib
    ctypes.CDLL("${lib.getLib pkgs.openblas}/lib/libopenblas.so.0")
    import frazil.tensor as ft
    assert ft.sum(ft.ones((64, 64), dtype=ft.float64) @ ft.ones((64, 64), dtype=ft.float64)) == 64**3
    assert "libfrazil-openblas" in pathlib.Path("/proc/self/maps").read_text()
    PYTHON
  '';

  evaluation =
    assert lib.all argumentsWork [
      "frazil-chacha"
      "frazil-fft"
      "frazil-tensor"
    ];
    assert lib.all (drv: builtins.isString drv.drvPath) [
      consumer.cuda
      (packagesOf ./templates/extension).cuda
    ];
    assert
      (python3Packages.frazil-chacha.override { rocmSupport = true; }).name
      != python3Packages.frazil-chacha.name;
    check "evaluation" [ ] "";

  # All four packages, from their separate prefixes, in one Python.
  template = check "template" [ consumer.default ] ''
    python -c 'import frazil.chacha, frazil.fft, frazil.tensor, frazil.toolkit'
  '';

  lint = check "lint" [ pkgs.deadnix pkgs.ruff pkgs.statix ] ''
    cd ${frazil}
    deadnix --fail
    statix check
    ruff check --no-cache
  '';
}
