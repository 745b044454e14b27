# The attributes that a distribution takes from its folder.
lib: folder:
let
  inherit (lib.importTOML (folder + "/pyproject.toml")) project;
in
{
  pname = project.name;
  inherit (project) version;

  # The folder's symlinks point into packages/common.
  src = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions [
      (lib.fileset.difference folder (folder + "/package.nix"))
      ../packages/common
    ];
  };
  sourceRoot = "source/${lib.removePrefix "./" (lib.path.removePrefix ../. folder)}";

  meta = {
    inherit (project) description;
    license = lib.licenses.asl20;
    platforms = [
      "aarch64-linux"
      "x86_64-linux"
    ];
  };
}
