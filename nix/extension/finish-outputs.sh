# shellcheck shell=bash disable=SC2154
# A setup hook for when every fixup hook has had its turn with the outputs' RUNPATHs.

frazilRepackWheel() { $repackWheel "$dist"/*.whl; }

frazilCheckOutputs() {
  local faults=() fault file runpath
  for file in "$out"/bin/*-{sample,tests}; do
    [[ ! -e $file ]] || faults+=("$file was left in out, and belongs in samples or tests")
  done

  while IFS= read -r -d '' file; do
    isELF "$file" || continue
    runpath=:$(patchelf --print-rpath "$file"):
    # The stub libcuda would shadow the driver's, and linking either breaks machines with no GPU.
    [[ $runpath != */stubs:* && $runpath != */stubs/:* ]] || faults+=("$file has stubs in its RUNPATH")
    [[ $(patchelf --print-needed "$file") != *libcuda.so* ]] || faults+=("$file links libcuda")
    [[ -z $requiredRunpath || $runpath == *":$requiredRunpath:"* ]] ||
      faults+=("$file lacks $requiredRunpath in its RUNPATH")
  done < <(find "${outputs[@]}" -type f -print0)

  for fault in "${faults[@]}"; do nixErrorLog "$fault"; done
  ((${#faults[@]} == 0))
}

# Before the tests, which a faulty module would fail with a worse message.
prependToVar preDistPhases frazilCheckOutputs frazilRepackWheel
