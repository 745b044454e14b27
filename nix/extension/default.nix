# buildFrazilExtension: the one builder of frazil's native packages, and of anyone else's.
{
  addDriverRunpath,
  buildPythonPackage,
  callPackage,
  catch2_3,
  cmake,
  config,
  cudaPackages,
  lib,
  nanobind,
  ninja,
  pytestCheckHook,
  python,
  scikit-build-core,
  stdenv,
  writableTmpDirAsHomeHook,
}:
let
  defaultCudaPackages = cudaPackages;

  # docs/project/nix-extensions.md describes these. Any other argument goes to buildPythonPackage.
  build =
    {
      folder,
      module ? null,
      cudaCapabilities ? config.cudaCapabilities or [ ],
      cudaComponents ? [ ],
      cudaPackages ? defaultCudaPackages,
      cudaSupport ? config.cudaSupport,
      variant ? if cudaSupport then cudaPackages.cudaNamePrefix else null,
      withSamples ? false,
      withTests ? false,
      suiteInputs ? [ ],
      peerInputs ? [ ],
      ...
    }@arguments:
    let
      inherit (lib)
        cmakeBool
        cmakeFeature
        optionalAttrs
        optionals
        optionalString
        ;

      given = removeAttrs arguments (builtins.attrNames (builtins.functionArgs build));
      source = import ../source.nix lib folder;
      inherit (source.attrs) pname;
      importName = if module == null then source.module else module;

      dependencies = given.dependencies or [ ];
      build-system = [
        nanobind
        scikit-build-core
      ]
      ++ given.build-system or [ ];

      cuda = callPackage ./cuda.nix {
        inherit cudaCapabilities cudaComponents cudaPackages;
        inherit dependencies pname;
      };

      effectiveStdenv = if cudaSupport then cudaPackages.backendStdenv else stdenv;
      compilers = [
        effectiveStdenv.cc
        effectiveStdenv.cc.cc
      ]
      ++ optionals cudaSupport [ cudaPackages.cuda_nvcc ];
      programOutputs = optionals withSamples [ "samples" ] ++ optionals withTests [ "tests" ];
    in
    assert import ./require-versions.nix lib pname source.requirements (build-system ++ dependencies);
    buildPythonPackage.override { stdenv = effectiveStdenv; } (
      finalAttrs:
      source.attrs
      // {
        doCheck = true;
        pythonImportsCheck = [ importName ];
      }
      // given
      // {
        # Nix evaluates the name first, and `override` does not evaluate it. So a refusal comes
        # before any error that its cause would lead to, and can be overridden away.
        name =
          assert cudaSupport -> cuda.isSupported;
          optionalString (variant != null) "${variant}-" + "${finalAttrs.pname}-${finalAttrs.version}";

        __structuredAttrs = true;
        strictDeps = true;
        pyproject = true;

        # buildPythonPackage adds `dist`, which holds the wheel.
        outputs = [ "out" ] ++ programOutputs;

        inherit build-system;

        nativeBuildInputs = [
          ./finish-outputs.sh
          cmake
          ninja
        ]
        ++ optionals cudaSupport cuda.nativeBuildInputs
        ++ given.nativeBuildInputs or [ ];

        buildInputs =
          optionals withTests [ catch2_3 ]
          ++ optionals cudaSupport cuda.buildInputs
          ++ given.buildInputs or [ ];

        # scikit-build-core runs CMake, and its hook passes cmakeFlags on.
        dontUseCmakeConfigure = true;
        preBuild = ''
          export CMAKE_BUILD_PARALLEL_LEVEL=$NIX_BUILD_CORES
        ''
        + given.preBuild or "";
        pypaBuildFlags = [
          "-Cbuild-dir=build"
          # pyproject.toml pins what portable wheels are built against; here it is what will run.
          "--skip-dependency-check"
        ]
        ++ given.pypaBuildFlags or [ ];

        cmakeFlags = [
          (cmakeBool "FRAZIL_BUILD_SAMPLES" withSamples)
          (cmakeBool "FRAZIL_BUILD_TESTS" withTests)
          (cmakeFeature "FRAZIL_CUDA" (if cudaSupport then "system" else "off"))
        ]
        ++ optionals (!source.isOurs) [ (cmakeFeature "Frazil_DIR" "${../../packages/common}/cmake") ]
        ++ optionals cudaSupport cuda.cmakeFlags
        ++ given.cmakeFlags or [ ];

        # The programs are CMake components of their own, which keeps them out of the wheel.
        postInstall =
          optionalString withSamples ''
            cmake --install build --component samples --prefix "$samples"
            find samples -maxdepth 1 -name '*.py' -exec install -Dm644 -t "$samples/share/${pname}" {} +
          ''
          + optionalString withTests ''
            cmake --install build --component tests --prefix "$tests"
          ''
          + given.postInstall or "";

        nativeCheckInputs = [
          pytestCheckHook
          writableTmpDirAsHomeHook # For the caches of compiled kernels and of fonts.
        ]
        ++ given.nativeCheckInputs or [ ];
        preInstallCheck =
          optionalString cudaSupport ''
            python -B ${./check-libraries.py} ${importName}
          ''
          + given.preInstallCheck or "";

        # For finish-outputs.sh.
        requiredRunpath = optionalString cudaSupport "${addDriverRunpath.driverLink}/lib";
        repackWheel = "python -B ${./repack-wheel.py} ${placeholder "out"}/${python.sitePackages}";

        outputChecks = lib.genAttrs programOutputs (_: { disallowedRequisites = compilers; }) // {
          # Only direct references: JAX's CUDA plugin runs nvcc's ptxas, and so keeps it in the closure.
          out.disallowedReferences = compilers ++ programOutputs ++ [ catch2_3 ];
        };

        passthru =
          let
            package = finalAttrs.finalPackage;
            tests = callPackage ./checks.nix {
              inherit package programOutputs;
              inputs = given.nativeCheckInputs or [ ] ++ suiteInputs ++ peerInputs;
              module = importName;
            };
          in
          {
            inherit suiteInputs;
            # Not passthru.tests, which would hide the output of that name.
            inherit (tests) checks;
            shell = callPackage ./shell.nix {
              inherit cudaSupport package;
              stdenv = effectiveStdenv;
              variant = if cudaSupport then "cuda" else variant;
            };
          }
          # Not among the checks, which would then fail wherever there is no GPU.
          // optionalAttrs cudaSupport { inherit (tests) gpuCheck; }
          // given.passthru or { };

        meta = source.attrs.meta // given.meta or { };
      }
    );
in
build
