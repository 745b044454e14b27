# The flake, without flakes: `nix-build` is the frazil command, and `nix-build -A NAME` a package.
let
  inherit ((builtins.fromJSON (builtins.readFile ./flake.lock)).nodes.nixpkgs) locked;
in
{
  nixpkgs ? fetchTarball {
    url = "https://github.com/${locked.owner}/${locked.repo}/archive/${locked.rev}.tar.gz";
    sha256 = locked.narHash;
  },
  system ? builtins.currentSystem,
}:
let
  outputs = import ./nix/outputs.nix { inherit nixpkgs system; };
in
outputs.packages.default // outputs.packages // { inherit (outputs) devShells legacyPackages; }
