# mkDerivation, on the host's shell and compiler. setup/setup has the phases.
{
  cc,
  host,
  lib,
  system,
}:
let
  setup = builtins.path {
    name = "host-stdenv";
    path = ./setup;
  };

  mkDerivation =
    definition:
    let
      attrs =
        if builtins.isFunction definition then
          definition (attrs // { inherit finalPackage; })
        else
          definition;
      outputs = attrs.outputs or [ "out" ];
      name = attrs.name or "${attrs.pname}-${attrs.version}";
      built = derivation (
        removeAttrs attrs [
          "meta"
          "passthru"
        ]
        // {
          inherit cc name outputs;
          inherit (host) sitePackages;
          system = if attrs.meta.broken or false then throw "${name} is marked as broken" else system;
          __structuredAttrs = true;
          env = host.environment // host.environmentOf.${attrs.pname or name} or { } // attrs.env or { };
          builder = "/bin/bash";
          args = [
            "-c"
            ''source "$NIX_ATTRS_SH_FILE" && source "$stdenv/setup" && genericBuild''
          ];
          stdenv = setup;
          hostTools = host.tools;
        }
      );
      finalPackage =
        built
        // lib.genAttrs outputs (output: built.${output} // { outputSpecified = true; })
        // {
          meta = attrs.meta or { };
          overrideAttrs = change: mkDerivation (attrs // change attrs);
        }
        # Last, so that it hides an output of the same name, as in nixpkgs.
        // attrs.passthru or { };
    in
    finalPackage;
in
{
  inherit cc mkDerivation;
  hostPlatform.parsed.cpu.name = lib.head (builtins.split "-" system);
}
