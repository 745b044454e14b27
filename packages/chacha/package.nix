{
  buildFrazilExtension,
  config,
  cryptography,
  jax,
  jaxlib,
  lib,
  numpy,
  pycryptodome,
  scipy,

  cudaSupport ? config.cudaSupport,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  inherit cudaSupport withSamples withTests;

  build-system = [ jaxlib ]; # XLA's FFI headers
  dependencies = [
    jax
    numpy
  ]
  ++ lib.optionals cudaSupport jax.optional-dependencies.cuda;

  # The tests' oracles.
  nativeCheckInputs = [
    cryptography
    pycryptodome
    scipy
  ];
}
