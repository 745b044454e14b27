# The OpenBLAS of frazil-tensor.
{
  lib,
  openblas,
  pkgs,
  runCommand,
}:
let
  # By default its integers are 64 bits wide on x86_64, and it uses OpenMP, which hangs in a forked
  # child. The threads are frazil's own.
  serial = openblas.override {
    blas64 = false;
    singleThreaded = true;
  };
  # A process loads one library of each soname, and NumPy's and SciPy's may be libopenblas.so.0 too.
  soname = "libfrazil-openblas.so.0";
in
runCommand "frazil-openblas-${serial.version}" { nativeBuildInputs = [ pkgs.patchelf ]; } ''
  install -D ${lib.getLib serial}/lib/libopenblas.so.0 "$out/lib/${soname}"
  patchelf --set-soname ${soname} "$out/lib/${soname}"
  ln -s ${soname} "$out/lib/libopenblas.so"
''
