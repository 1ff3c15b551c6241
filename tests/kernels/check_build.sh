#!/bin/bash
# Builds the extension in a copy of the repository, under build/, and tests that build.
# Usage: tests/kernels/check_build.sh address|thread|clang|aarch64 [pytest arguments]
# docs/kernels.md says what each mode needs.
set -euo pipefail
cd "$(dirname "$0")/../.."
mode=${1:-} python=${PYTHON:-python} compiler=g++ flags=(-O1 -g1) settings=()
copy=$PWD/build/$mode
# Three threads split work unevenly. OpenBLAS's meet in ways that ThreadSanitizer cannot see.
export DNN_NUM_THREADS=3 OPENBLAS_NUM_THREADS=1

preload() { echo "LD_PRELOAD=$(g++ -print-file-name="$1") $(g++ -print-file-name=libstdc++.so)"; }

case $mode in
address)
  flags+=(-fsanitize=address,undefined -fno-sanitize-recover=all)
  # Checks that are calls, and not inlined, compile much sooner.
  flags+=(--param=asan-instrumentation-with-call-threshold=0)
  settings=("$(preload libasan.so)" ASAN_OPTIONS=detect_leaks=0)
  ;;
thread)
  flags+=(-fsanitize=thread)
  settings=("$(preload libtsan.so)" "TSAN_OPTIONS=halt_on_error=1 die_after_fork=0")
  # That test counts threads, and the sanitizer starts one of its own.
  settings+=("PYTEST_ADDOPTS=--deselect=tests/kernels/test_runtime.py::test_only_large_work")
  ;;
clang) compiler=clang++ flags=(-O3) ;;
aarch64) compiler=aarch64-linux-gnu-g++ flags=(-O3 -idirafter "${ARM_ROOT:?}/usr/include") ;;
*) sed -n 's/^# Usage/Usage/p' tests/kernels/check_build.sh >&2; exit 2 ;;
esac

# Object files stay, and the copies keep their dates, so a second run compiles only what changed.
rm -rf "${copy:?}"/{dnn,tests} && mkdir -p "$copy"
tar c --exclude='*.so' dnn tests pyproject.toml | tar x -C "$copy"

if [[ $mode == address ]]; then
  # The 16-lane variant is compiled for AVX2, so that it runs without AVX-512, and without the masked
  # moves, which the sanitizer cannot see.
  for file in dnn/runtime/cpu/source/{variant_avx512,module}.cpp; do
    sed -i -E 's/avx512(f|dq|vl)/avx2/g; /define DNN_MASKED_MOVES/d' "$copy/$file"
    touch -r "$file" "$copy/$file"
  done
elif [[ $mode == aarch64 ]]; then
  # The tests start interpreters of their own, so sys.executable must lead to the emulator too.
  python=$copy/python settings=("PYTHONPATH=$ARM_ROOT/packages")
  cat >"$python" <<END
#!/bin/sh
PYTHONHOME="$ARM_ROOT/usr" exec qemu-aarch64 -L "$ARM_ROOT" -0 "\$0" "$ARM_ROOT/usr/bin/python3" "\$@"
END
  chmod +x "$python"
fi

include=$("$python" -c "import sysconfig; print(sysconfig.get_path('include'))")
flags+=(-std=c++17 -fPIC -pthread -ffp-contract=fast -fno-math-errno -fvisibility=hidden)
cd "$copy"
make -s -j"$(nproc)" -f - CXX="$compiler" CXXFLAGS="${flags[*]} -Wall -Wno-psabi -MMD -MP -I$include" <<'END'
VPATH := dnn/runtime/cpu/source dnn/runtime/cpu/source/program
dnn/runtime/cpu/_cpu.abi3.so: $(notdir $(patsubst %.cpp,%.o,$(wildcard $(VPATH:=/*.cpp))))
	$(CXX) $(CXXFLAGS) -shared $^ -o $@
-include *.d
END

shift
(($#)) || set -- tests/kernels tests/plans
# Without the extension the tests would skip.
env "${settings[@]}" "$python" -c "import dnn.runtime.cpu._cpu"
# A sanitizer's report ends the process, so pytest must not be holding it back.
env "${settings[@]}" "$python" -m pytest -q --capture=sys "$@"
