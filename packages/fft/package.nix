{
  buildFrazilExtension,
  config,
  jax,
  jaxlib,
  lib,
  numpy,

  cudaSupport ? config.cudaSupport,
  withSamples ? true,
  withTests ? true,
}:
buildFrazilExtension {
  folder = ./.;
  inherit cudaSupport withSamples withTests;

  cudaComponents = [ "cufft" ];
  build-system = [ jaxlib ]; # XLA's FFI headers
  dependencies = [
    jax
    numpy
  ]
  ++ lib.optionals cudaSupport jax.optional-dependencies.cuda;
}
