# `nix-shell`, or `nix-shell --argstr variant cuda`. Other arguments go to default.nix.
{
  variant ? "default",
  ...
}@arguments:
(import ./. (builtins.intersectAttrs (builtins.functionArgs (import ./.)) arguments))
.devShells.${variant}
