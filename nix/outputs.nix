# One system's packages and shells, for flake.nix and default.nix alike.
{ nixpkgs, system }:
let
  instance =
    config:
    import nixpkgs {
      inherit config system;
      overlays = [ (import ./overlay.nix) ];
    };
  cpu = instance { };
  # A consumer's configuration does not reach a flake, so CUDA has an instance of its own. With any
  # other setting, such as cudaCapabilities, the binary cache would not have its packages.
  cuda = instance {
    allowUnfreePredicate = cpu._cuda.lib.allowUnfreeCudaPredicate;
    cudaSupport = true;
  };

  chachaRocm = cpu.python3Packages.frazil-chacha.override { rocmSupport = true; };
  # nixpkgs' ROCm compiler refuses to evaluate for any other platform.
  withRocm = cpu.lib.optionalAttrs (system == "x86_64-linux");

  shell =
    pkgs: chacha:
    let
      inherit (pkgs.python3Packages) frazil-fft frazil-tensor frazil-toolkit;
    in
    chacha.shell.override {
      siblings = [
        frazil-fft
        frazil-tensor
        frazil-toolkit
      ];
      tools = [
        pkgs.clang-tools
        pkgs.deadnix
        pkgs.python3Packages.mypy
        pkgs.ruff
        pkgs.statix
      ]
      ++ frazil-toolkit.optional-dependencies.demo;
    };
in
{
  legacyPackages = cpu // {
    pkgsCuda = cuda;
  };

  packages = {
    default = cpu.frazil;
    cuda = cuda.frazil;
    image = cpu.frazil-image;
    image-cuda = cuda.frazil-image;
    inherit (cpu.python3Packages)
      frazil-chacha
      frazil-fft
      frazil-tensor
      frazil-toolkit
      ;
    frazil-chacha-cuda = cuda.python3Packages.frazil-chacha;
    frazil-fft-cuda = cuda.python3Packages.frazil-fft;
    frazil-tensor-cuda = cuda.python3Packages.frazil-tensor;
  }
  // withRocm { frazil-chacha-rocm = chachaRocm; };

  devShells = {
    default = shell cpu cpu.python3Packages.frazil-chacha;
    cuda = shell cuda cuda.python3Packages.frazil-chacha;
  }
  // withRocm { rocm = shell cpu chachaRocm; };
}
