# mkDerivation, on the host's shell and compiler. setup/setup has the phases.
{ host, lib, system }:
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
      built = derivation (
        removeAttrs attrs [
          "env"
          "meta"
          "passthru"
        ]
        // {
          inherit outputs system;
          __structuredAttrs = true;
          name = attrs.name or "${attrs.pname}-${attrs.version}";
          env = attrs.env or { };
          builder = "/bin/bash";
          args = [
            "-c"
            ''source "$NIX_ATTRS_SH_FILE" && source "$stdenv/setup" && genericBuild''
          ];
          stdenv = setup;
          hostTools = host.tools;
          inherit (host) sitePackages;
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
  inherit mkDerivation;
}
