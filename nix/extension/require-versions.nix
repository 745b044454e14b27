# True, or an error if one of the packages is older than a requirement such as "jax>=0.9.2" allows.
lib: pname: requirements: packages:
let
  satisfies =
    requirement: package:
    let
      bound = builtins.match "([A-Za-z0-9_.-]+) *>= *([0-9.]+)" requirement;
      applies = bound != null && lib.head bound == package.pname or null;
    in
    lib.assertMsg (applies -> lib.versionAtLeast package.version (lib.last bound)) ''
      ${pname}: this nixpkgs is too old: it has ${package.pname} ${package.version}, and pyproject.toml
      asks for ${requirement}. Use a later one, such as the revision in frazil's flake.lock.'';
in
lib.all (requirement: lib.all (satisfies requirement) packages) requirements
