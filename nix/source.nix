# What a distribution's folder says about it.
lib: folder:
let
  inherit (lib) fileset;
  pyproject = lib.importTOML (folder + "/pyproject.toml");
  inherit (pyproject) project;

  isOurs = dirOf folder == ../packages || folder == ../python;
  field =
    name:
    project.${name}
      or (throw "${toString folder}/pyproject.toml must give project.${name}, and not as a dynamic field.");

  # Editing these rebuilds nothing. Without flakes, nothing else leaves out what git ignores.
  own = fileset.difference folder (
    fileset.unions (
      map (name: fileset.maybeMissing (folder + "/${name}")) [
        ".direnv"
        ".git"
        "build"
        "flake.lock"
        "flake.nix"
        "package.nix"
        "result"
      ]
    )
  );

  # The symlinks in our folders point into packages/common.
  ours = {
    src = fileset.toSource {
      root = ../.;
      fileset = fileset.unions [
        own
        ../packages/common
      ];
    };
    sourceRoot = "source/${lib.removePrefix "./" (lib.path.removePrefix ../. folder)}";
  };
  theirs.src = fileset.toSource {
    root = folder;
    fileset = own;
  };
in
{
  inherit isOurs;
  module = builtins.replaceStrings [ "-" ] [ (if isOurs then "." else "_") ] (field "name");
  requirements = pyproject.build-system.requires ++ project.dependencies or [ ];

  # For buildPythonPackage.
  attrs = (if isOurs then ours else theirs) // {
    pname = field "name";
    version = field "version";
    meta = {
      platforms = [
        "aarch64-linux"
        "x86_64-linux"
      ];
    }
    // builtins.intersectAttrs { description = null; } project
    // lib.optionalAttrs isOurs { license = lib.licenses.asl20; };
  };
}
