{
  description = "GPU extensions for Python: secure random numbers, distributed FFTs and tensors";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  # NCCL, JAX and PyTorch for CUDA, which would take hours to build.
  nixConfig = {
    extra-substituters = [ "https://cache.nixos-cuda.org" ];
    extra-trusted-public-keys = [ "cache.nixos-cuda.org:74DUi4Ye579gUqzH4ziL9IyiJBlDpMRn9MBN8oNan9M=" ];
  };

  outputs =
    { self, nixpkgs }:
    let
      perSystem = nixpkgs.lib.genAttrs [
        "aarch64-linux"
        "x86_64-linux"
      ];
      outputs = perSystem (system: import ./nix/outputs.nix { inherit nixpkgs system; });

      # A flake's outputs for the package.nix of an extension.
      mkExtensionFlake =
        file:
        let
          packages = perSystem (system: {
            default = self.legacyPackages.${system}.python3Packages.callPackage file { };
            cuda = self.legacyPackages.${system}.pkgsCuda.python3Packages.callPackage file { };
          });
        in
        {
          inherit packages;
          checks = perSystem (system: packages.${system}.default.checks);
          devShells = perSystem (system: builtins.mapAttrs (_: package: package.shell) packages.${system});
        };
    in
    {
      lib = { inherit mkExtensionFlake; };
      overlays.default = import ./nix/overlay.nix;

      templates = {
        default = {
          path = ./nix/templates/default;
          description = "A Python with frazil's packages, for the CPU or for CUDA";
          welcomeText = "Set `inputs.frazil.url` in `flake.nix`, then `nix run` or `nix run .#cuda`.";
        };
        extension = {
          path = ./nix/templates/extension;
          description = "A C++ and CUDA kernel for JAX, PyTorch and frazil.tensor";
          welcomeText = "Set `inputs.frazil.url` in `flake.nix`, then `nix flake check` or `nix develop`.";
        };
      };

      legacyPackages = perSystem (system: outputs.${system}.legacyPackages);
      packages = perSystem (system: outputs.${system}.packages);
      devShells = perSystem (system: outputs.${system}.devShells);

      checks = perSystem (
        system:
        import ./nix/checks.nix {
          inherit nixpkgs system;
          frazil = self;
        }
      );

      formatter = perSystem (system: self.legacyPackages.${system}.nixfmt-tree);
    };
}
