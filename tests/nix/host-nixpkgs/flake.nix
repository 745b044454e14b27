{
  description = "A stand-in for nixpkgs that hands out the host's tools, for checks with no network";
  outputs = _: { lib = import ./lib.nix; };
}
