# A script that writes a container image, for Docker and Apptainer, to standard output.
{
  bashInteractive,
  config,
  coreutils,
  dockerTools,
  frazil,
  lib,
  stdenv,

  # The Python to put in it.
  environment ? frazil.environment,
  name ? "frazil",
  tag ? if config.cudaSupport then "cuda" else "cpu",
}:
let
  # Where the host's driver gets mounted. Nix's dynamic linker does not read /etc/ld.so.cache, in
  # which NVIDIA's hook enters it. The image has nothing else in these folders.
  driverFolders = [
    "/.singularity.d/libs" # apptainer --nv
    "/usr/lib64" # docker --gpus, and CDI on Red Hat and SUSE
    "/usr/lib/${stdenv.hostPlatform.parsed.cpu.name}-linux-gnu" # CDI on Debian and Ubuntu
    "/usr/local/nvidia/lib64" # Google's Kubernetes
  ];
in
dockerTools.streamLayeredImage {
  inherit name tag;

  contents = [
    dockerTools.binSh # Apptainer starts everything through it.
    dockerTools.fakeNss
    dockerTools.usrBinEnv
  ];
  extraCommands = "mkdir -m 1777 tmp";

  config = {
    Cmd = [ "python" ];
    Env = [
      "PATH=${
        lib.makeBinPath [
          environment
          bashInteractive
          coreutils
        ]
      }:/usr/bin"
    ]
    ++ lib.optionals config.cudaSupport [
      "LD_LIBRARY_PATH=${lib.concatStringsSep ":" driverFolders}"
      "NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    ];
  };
}
