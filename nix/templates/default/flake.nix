{
  description = "A Python with frazil's packages";

  inputs = {
    frazil.url = "git+file:///path/to/frazil";
    nixpkgs.follows = "frazil/nixpkgs";
  };

  # NCCL, JAX and PyTorch for CUDA, which would take hours to build.
  nixConfig = {
    extra-substituters = [ "https://cache.nixos-cuda.org" ];
    extra-trusted-public-keys = [ "cache.nixos-cuda.org:74DUi4Ye579gUqzH4ziL9IyiJBlDpMRn9MBN8oNan9M=" ];
  };

  outputs =
    { frazil, nixpkgs, ... }:
    {
      packages = nixpkgs.lib.genAttrs [ "aarch64-linux" "x86_64-linux" ] (
        system:
        let
          # Name your cards here: each capability is one more compilation of every kernel. Named in
          # nixpkgs' config, they would also rebuild what the binary cache has.
          forMyCards =
            package:
            package.override {
              cudaCapabilities = [
                "7.5"
                "8.0"
                "9.0"
              ];
            };

          pythonWith =
            config: adapt:
            (import nixpkgs {
              inherit config system;
              overlays = [ frazil.overlays.default ];
            }).python3.withPackages
              (ps: [
                (adapt ps.frazil-chacha)
                (adapt ps.frazil-fft)
                (adapt ps.frazil-tensor)
                ps.frazil-toolkit
              ]);
        in
        {
          default = pythonWith { } (package: package);
          cuda = pythonWith (
            { pkgs }:
            {
              allowUnfreePredicate = pkgs._cuda.lib.allowUnfreeCudaPredicate;
              cudaSupport = true;
            }
          ) forMyCards;
        }
      );
    };
}
