# The functions of nixpkgs' lib that frazil uses. Any other name is an evaluation error.
let
  inherit (builtins)
    elem
    foldl'
    stringLength
    substring
    ;
  hasPrefix = prefix: text: substring 0 (stringLength prefix) text == prefix;
  removePrefix =
    prefix: text: if hasPrefix prefix text then substring (stringLength prefix) (-1) text else text;
  getOutput =
    output: package:
    if package.outputSpecified or false then package else package.${output} or package.out or package;

  # Here a file set is a path, or a test of a file's absolute name.
  contains =
    set: file: if builtins.isPath set then hasPrefix "${toString set}/" "${file}/" else set file;
  reaches =
    set: name: type:
    if type != "directory" then
      contains set name
    else
      let
        entries = builtins.readDir name;
      in
      builtins.any (entry: reaches set "${name}/${entry}" entries.${entry}) (builtins.attrNames entries);
in
{
  inherit (builtins)
    all
    any
    concatMap
    concatStringsSep
    filter
    head
    ;
  inherit elem getOutput removePrefix;
  getDev = getOutput "dev";
  getLib = getOutput "lib";

  assertMsg = holds: message: holds || throw message;
  cmakeBool = option: value: "-D${option}:BOOL=${if value then "TRUE" else "FALSE"}";
  cmakeFeature = option: value: "-D${option}:STRING=${value}";
  genAttrs = names: f: foldl' (set: name: set // { ${name} = f name; }) { } names;
  importJSON = file: builtins.fromJSON (builtins.readFile file);
  importTOML = file: fromTOML (builtins.readFile file);
  last = list: builtins.elemAt list (builtins.length list - 1);
  makeBinPath = packages: builtins.concatStringsSep ":" (map (package: "${package}/bin") packages);
  mapAttrs' = f: set: builtins.listToAttrs (map (name: f name set.${name}) (builtins.attrNames set));
  nameValuePair = name: value: { inherit name value; };
  optionalAttrs = wanted: set: if wanted then set else { };
  optionals = wanted: list: if wanted then list else [ ];
  optionalString = wanted: text: if wanted then text else "";
  unique = foldl' (seen: item: if elem item seen then seen else seen ++ [ item ]) [ ];
  versionAtLeast = version: oldest: builtins.compareVersions version oldest >= 0;

  licenses.asl20.spdxId = "Apache-2.0";
  path.removePrefix = base: path: "./${removePrefix "${toString base}/" (toString path)}";

  fileset = {
    difference =
      kept: dropped: file:
      contains kept file && !contains dropped file;
    maybeMissing = path: path;
    unions = sets: file: builtins.any (set: contains set file) sets;
    toSource =
      { root, fileset }:
      builtins.path {
        name = "source";
        path = root;
        filter = reaches fileset;
      };
  };
}
