final: prev: {
  pythonPackagesExtensions = prev.pythonPackagesExtensions ++ [
    (python: _: {
      buildFrazilExtension = python.callPackage ./extension { };
      frazil-chacha = python.callPackage ../packages/chacha/package.nix { };
      frazil-fft = python.callPackage ../packages/fft/package.nix { };
      frazil-tensor = python.callPackage ../packages/tensor/package.nix { };
      frazil-toolkit = python.callPackage ../python/package.nix { };
    })
  ];

  frazil = final.callPackage ./command.nix { };
  frazil-image = final.callPackage ./image.nix { };
}
