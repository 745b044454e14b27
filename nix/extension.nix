# The one builder of frazil's native packages.
{
  autoAddDriverRunpath,
  buildPythonPackage,
  catch2_3,
  cmake,
  cudaPackages,
  lib,
  nanobind,
  ninja,
  pytestCheckHook,
  scikit-build-core,
}:
{
  # The package's folder.
  folder,
  # Components of the CUDA manifest that it calls, beside the runtime.
  cudaComponents ? [ ],
  cudaSupport,
  withSamples,
  withTests,

  build-system ? [ ],
  buildInputs ? [ ],
  cmakeFlags ? [ ],
  dependencies ? [ ],
  nativeCheckInputs ? [ ],
}:
let
  inherit (lib)
    cmakeBool
    cmakeFeature
    optionalAttrs
    optionals
    optionalString
    ;

  source = import ./source.nix lib folder;
  name = baseNameOf folder;

  inherit (lib.importJSON ../packages/common/python/cuda-manifest.json) components;
  withUses = component: [ component ] ++ lib.concatMap withUses components.${component}.uses;
  used = lib.unique (lib.concatMap withUses cudaComponents);
  loaded = lib.filter (component: components.${component}.kind == "library") used;
  packageOf = component: cudaPackages.${components.${component}.nixpkgs};

  builder =
    if cudaSupport then
      buildPythonPackage.override { stdenv = cudaPackages.backendStdenv; }
    else
      buildPythonPackage;
in
builder (
  finalAttrs:
  source
  // optionalAttrs cudaSupport {
    name = "${cudaPackages.cudaNamePrefix}-${source.pname}-${source.version}";
  }
  // {
    __structuredAttrs = true;
    strictDeps = true;
    pyproject = true;

    outputs = [ "out" ] ++ optionals withSamples [ "samples" ] ++ optionals withTests [ "tests" ];

    build-system = [
      nanobind
      scikit-build-core
    ]
    ++ build-system;

    nativeBuildInputs = [
      cmake
      ninja
    ]
    ++ optionals cudaSupport [
      autoAddDriverRunpath # The static runtime opens libcuda through the module's RUNPATH.
      cudaPackages.cuda_nvcc
    ];

    buildInputs =
      buildInputs
      ++ optionals withTests [ catch2_3 ]
      ++ optionals cudaSupport (lib.unique (map packageOf ([ "cccl" "cudart" ] ++ used)));

    inherit dependencies;

    # scikit-build-core runs CMake, and its hook passes cmakeFlags on.
    dontUseCmakeConfigure = true;
    pypaBuildFlags = [
      "-Cbuild-dir=build"
      # pyproject.toml pins what portable wheels are built against; here it is what will run.
      "--skip-dependency-check"
    ];

    cmakeFlags = [
      (cmakeBool "FRAZIL_BUILD_SAMPLES" withSamples)
      (cmakeBool "FRAZIL_BUILD_TESTS" withTests)
      (cmakeFeature "FRAZIL_CUDA" (if cudaSupport then "system" else "off"))
    ]
    ++ optionals cudaSupport (
      [ (cmakeFeature "CMAKE_CUDA_ARCHITECTURES" cudaPackages.flags.cmakeCudaArchitecturesString) ]
      ++ map (
        component: cmakeFeature "FRAZIL_${component}_LIBRARY_DIR" "${lib.getLib (packageOf component)}/lib"
      ) loaded
    )
    ++ cmakeFlags;

    # The programs are CMake components of their own, which keeps them out of the wheel.
    postInstall =
      optionalString withSamples ''
        cmake --install build --component samples --prefix "$out"
        moveToOutput bin/frazil-${name}-sample "$samples"
        mkdir -p "$samples/share/frazil-${name}"
        cp samples/*.py "$samples/share/frazil-${name}"
      ''
      + optionalString withTests ''
        cmake --install build --component tests --prefix "$out"
        moveToOutput bin/frazil-${name}-tests "$tests"
      ''
      + ''
        if [[ -e $out/bin ]]; then
          nixErrorLog "programs that belong in the samples or tests output were left in $out/bin"
          exit 1
        fi
      '';

    nativeCheckInputs = [ pytestCheckHook ] ++ nativeCheckInputs;
    pythonImportsCheck = [ "frazil.${name}" ];

    outputChecks.out.disallowedReferences =
      optionals withSamples [ "samples" ]
      ++ optionals withTests [
        "tests"
        catch2_3
      ];

    # Not passthru.tests, which would hide the output of that name; and not a flake check, which
    # would fail wherever there is no GPU.
    passthru = optionalAttrs cudaSupport {
      gpuCheck = finalAttrs.finalPackage.overrideAttrs (previous: {
        requiredSystemFeatures = [ "cuda" ];
        env = previous.env // {
          FRAZIL_REQUIRE_GPU = "1";
        };
      });
    };
  }
)
