"""Parity's runner on the real LiteRT, bazel, and the command lines of other runners (played by stand-in scripts)."""

import json
import shutil
import struct
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from parity.core import disk
from parity.core.paths import HOME
from tests.support.graphs import Pair, Total, tflite
from tests.support.harness import MAKE, finish, program, readme_commands
from tests.support.nets import save_graph, weights

# A stand-in that takes one sample's files, and has the real runner compute it on the CPU.
ONE_SAMPLE = """one() {
  mkdir -p one/in one/out && cp "$1" one/in/0_0.raw && cd one &&
    ../real --model ../model.tflite --samples 1 --input '' '' --output '' >/dev/null 2>&1 &&
    cd .. && mv one/out/0_0.raw "$2"
}
"""
BENCHMARK_MODEL = f"""{ONE_SAMPLE}
echo "$*" >>/data/local/tmp/flags
for flag; do
  case $flag in --input_layer_value_files=*) from=${{flag##*:}} ;; --output_filepath=*) to=${{flag#*=}} ;; esac
done
one "$from" "$to"
echo "INFO: Inference timings in us: Init: 9, First inference: 9, Warmup (avg): 9, Inference (avg): 1500"
"""


@pytest.mark.parametrize("words", ["PRECISION=fp32", "PRECISION=fp16", "PRECISION=int8", "PRECISION=dynamic"])
def test_arm64(rig, words):
    rig.prepare(f"{words} CORNERS=1")
    ended = rig(f"{MAKE} validate ANDROID_ABI=arm64-v8a CORNERS=1 {words}")
    assert (ended.status, ended.verdict) == (0, "pass"), ended.text
    assert ended.report["device"]["abi"] == "arm64-v8a" and ended.report["latency_ms"]["runs"] == 8 and rig.left == []


@pytest.mark.parametrize("words", ["PRECISION=int16 INTEGER_IO=1", "INTEGER_IO=1"])
def test_integer_inputs_and_outputs_run_and_are_packaged(rig, tmp_path, words):
    converted = rig.prepare(words)
    ended = rig(f"validate ANDROID_ABI=arm64-v8a {words} && {MAKE} package ANDROID_ABI=arm64-v8a {words} PACKAGE_DIR=p")
    assert (ended.status, ended.verdict) == (0, "pass"), ended.text
    assert (tmp_path / "p/model.tflite").read_bytes() == (converted / "model.tflite").read_bytes()


def test_more_samples_are_drawn_on_the_device_and_that_run_is_packaged(rig, tmp_path):
    rig.prepare("PRECISION=int8 SAMPLES=160")
    ended = rig(f"validate PRECISION=int8 SAMPLES= && {MAKE} package PRECISION=int8 SAMPLES= PACKAGE_DIR=p")
    assert (ended.status, ended.report["device"]["abi"]) == (0, "x86_64"), ended.text
    assert json.loads((tmp_path / "p/report.json").read_text())["samples"] > 8


def test_a_package_is_compiled_for_the_device(rig, tmp_path):
    words = "ANDROID_ABI=arm64-v8a MODEL_TAG=net PACKAGE_DIR=p"
    (tmp_path / "main.cc").write_text('#include "net.h"\nint main() { return mace::net::ModelData()[4]; }')
    link = "aarch64-linux-gnu-g++ -static -I p/include main.cc p/lib/libnet.a && qemu-aarch64 a.out"
    assert rig(f"validate {words} && {MAKE} package {words} && {link}").status == ord("T")  # of TFL3


def test_the_device_s_abi_is_checked(rig):
    rig("validate ANDROID_ABI=armeabi-v7a").assert_error("arm64-v8a, x86_64", "ANDROID_ABI")
    rig("validate ANDROID_ABI=arm64-v8a RUNNER=/bin/true").assert_error("built for x86_64")


@pytest.mark.parametrize("library", [None, HOME / ".rig/older/ai_edge_litert/libLiteRt.so"], ids=["pinned", "older"])
def test_threads_reach_the_engine(rig, tmp_path, real_runner, library):
    # With its second sample a pipe, the runner waits with its model loaded.
    wait = 'mv in/1_0.raw kept; mkfifo in/1_0.raw; ./real "$@" & exec 3>in/1_0.raw'
    program(
        tmp_path / "counts",
        f"{wait}; ls /proc/$!/task | wc -l >/data/local/tmp/threads; cat kept >&3; exec 3>&-; wait $!",
    )
    script = "for n in 1 3; do validate RUNNER=counts THREADS=$n >/dev/null; cat $RIG/1/data/local/tmp/threads; done"
    assert rig(script, config=f"RUNNER_FILES='real:{library}'" if library else real_runner).text.split() == ["1", "3"]


def test_a_signature_s_order_and_an_open_batch(rig, tmp_path):
    tflite(Pair(), tmp_path / "pair.tflite")
    ended = rig.validate("TF_MODEL_FILE_PATH=pair CONVERTED_MODEL=pair.tflite INPUT_SHAPE=3,4:3,4")
    assert [(one["name"], one["shape"], one["verdict"]) for one in ended.report["outputs"]] == [
        ("alpha", [3, 4], "pass"),
        ("zeta", [3, 4], "pass"),
    ]


def test_an_output_that_is_an_input_or_another_output(rig, tmp_path):
    def build(new):
        doubled = new("x", [1, 3]) * 2
        return tf.identity(new("n", [2], tf.int64), "same"), tf.identity(doubled, "a"), tf.identity(doubled, "b")

    ended = rig.validate(f"TF_MODEL_FILE_PATH={save_graph(tmp_path / 'g.pb', build)}")
    assert (ended.verdict, len(ended.report["outputs"])) == ("pass", 3), ended.text


def test_a_stateful_model(rig, tmp_path):
    tflite(Total(0.5), tmp_path / "total.tflite")
    assert rig.validate("TF_MODEL_FILE_PATH=total").verdict == "pass"
    program(tmp_path / "benchmark_model", "exit 0")
    rig("validate TF_MODEL_FILE_PATH=total RUNNER=benchmark_model").assert_error("stateful")


def test_whether_the_device_or_the_conversion_is_at_fault(rig, tmp_path, real_runner):
    program(tmp_path / "swaps", './real "$@"; cp out/2_0.raw out/1_0.raw')
    ended = rig("validate RUNNER=swaps", config=real_runner)
    assert (ended.status, ended.report["host_verdict"]) == (1, "pass") and "passes on the host" in ended.report[
        "message"
    ]
    for name, seed in ("a.pb", 0), ("b.pb", 1):
        save_graph(
            tmp_path / name, lambda new, seed=seed: tf.matmul(new("x", [1, 5]), weights(5, 3, seed=seed), name="y")
        )
    other = rig.prepare("TF_MODEL_FILE_PATH=b.pb") / "model.tflite"
    ended = rig.validate(f"TF_MODEL_FILE_PATH=a.pb CONVERTED_MODEL={other}")
    assert (ended.status, ended.report["host_verdict"]) == (1, "fail") and "fails on the host too" in ended.text


def test_the_gpu_s_production_pass_runs_on_the_first_one_s_kernels_and_is_packaged(rig, tmp_path):
    rig.prepare("RUNTIME=gpu")
    ended = rig(f"{MAKE} validate RUNTIME=gpu && {MAKE} package RUNTIME=gpu PACKAGE_DIR=p")
    assert (ended.status, ended.verdict, ended.report["precision"]) == (0, "pass", "fp16"), ended.text
    tune, production = (
        Path(ended.report["files"]["actual"]).parent.with_suffix(".log").read_text().split("run.sh production")
    )
    (kernels,) = (tmp_path / "p/caches").iterdir()
    assert "llvmpipe" in tune and "runtime gpu" in production
    assert production.count(f"{disk.sha256(kernels)}  ./cache/") == 1  # hashed after the run: used, not rewritten


def test_gpu_precision_reaches_the_engine(rig):
    model = rig.prepare() / "model.tflite"
    half, full = (rig.validate(f"RUNTIME=gpu PRECISION={p} CONVERTED_MODEL={model}") for p in ("fp16", "fp32"))
    assert half.verdict == full.verdict == "pass" and half.report["outputs"][0]["limit"] == 0.1
    assert half.report["outputs"][0]["value"] > 1e-4 > full.report["outputs"][0]["value"]


def test_a_gpu_that_is_missing_or_bypassed_is_no_pass(rig, tmp_path, real_runner):
    rig("rm $RIG/1/etc/lavapipe.json; validate RUNTIME=gpu").assert_error("cannot put the whole model on the gpu")
    program(tmp_path / "falls_back", './real "$@" --runtime cpu')
    rig("validate RUNTIME=gpu RUNNER=falls_back", config=real_runner).assert_error("fell back to the CPU")


@pytest.mark.parametrize(
    ("runtime", "delegate", "flags"),
    [
        ("cpu", None, ["--input_layer=image --input_layer_shape=1,32,32,3", "--num_threads=2"]),
        ("gpu", "GPU", ["--use_gpu=true", "--require_full_delegation=true", "--delegate_serialize_dir=cache"]),
        ("dsp", "Hexagon", ["--use_hexagon=true", "--require_full_delegation=true"]),
    ],
)
def test_benchmark_model_s_command_line(rig, tmp_path, real_runner, runtime, delegate, flags):
    def run(share, words=""):
        said = f"Explicitly applied {delegate} delegate, and the model graph will be {share} executed by the delegate."
        program(tmp_path / "android_benchmark_model", f"{BENCHMARK_MODEL}echo {said}")
        script = f"validate RUNNER=android_benchmark_model RUNTIME={runtime} THREADS=2 {words}"
        return rig(f"{script} && cp $RIG/1/data/local/tmp/flags .", config=real_runner)

    rig.prepare(f"RUNNER=/bin/true RUNTIME={runtime}")
    ended = run("completely")
    assert (ended.status, ended.report["latency_ms"]["median"]) == (0, 1.5), ended.text
    assert all(flag in (tmp_path / "flags").read_text() for flag in flags)
    if delegate:
        run("partially").assert_error("fell back to the CPU", "ALLOW_FALLBACK=1")
    if runtime == "gpu":
        ended = run("partially", "ALLOW_FALLBACK=1")
        assert ended.status == 0 and "some ops fell back to the CPU" in ended.text
        assert "--require_full_delegation" not in (tmp_path / "flags").read_text()


def test_a_command_template_through_both_passes(rig, tmp_path, real_runner):
    (tmp_path / "tuned").write_bytes(struct.pack("<qi4siI", 1, 4, b"conv", 4, 16))
    first = 'cp tuned "$3/mace_run.config"; echo binary >"$3/conv.bin"; echo junk >"$2"'
    second = 'cmp tuned "$3/mace_run.config" && one "$1" "$2"'
    log = '[ "${ADSP_LIBRARY_PATH%%;*}" = "$PWD" ] || exit 9; '
    log += 'echo "$4 $5 $6 $DSP_MODE" >>/data/local/tmp/calls; echo on the DSP'
    program(tmp_path / "mine", f'{ONE_SAMPLE}{log}\nif [ "$4" = 1 ]; then {first}; else {second}; fi')
    config = (
        real_runner
        + "RUNNER_FILES=$RUNNER_FILES:tuned\nRUNTIME=dsp\nRUNNER=mine\nDSP_MODE=2\nLIMIT_OPENCL_KERNEL_TIME=1\n"
    )
    config += "RUNNER_COMMAND='{runner} {input0} {output0} {cache} {tuning} {limit_opencl_kernel_time} {input_shape}'\n"
    rig("validate", config=config).assert_error("RUNNER_PROOF")
    rig.validate("'RUNNER_PROOF=on the NPU'", config=config).assert_error("fell back")
    config += "RUNNER_PROOF='on the DSP'\n"
    rig("validate 'RUNNER_COMMAND={runner} {inptus}'", config=config).assert_error("{inptus}")
    rig("validate TUNING_OR_NOT=0", config=config).assert_error("exit status")
    ended = rig(f"validate && cp $RIG/1/data/local/tmp/calls . && {MAKE} package PACKAGE_DIR=p", config=config)
    assert (ended.status, ended.report["latency_ms"]) == (0, None), ended.text
    assert (tmp_path / "calls").read_text().splitlines() == ["1 1 1,32,32,3 2"] + ["0 1 1,32,32,3 2"] * 9
    assert '"conv"' in (tmp_path / "p/src/opencl_compiled_program.cc").read_text()
    assert "{16u}" in (tmp_path / "p/src/tuning_params.cc").read_text()


def test_android_takes_no_runner_for_linux(rig):
    ended = rig("touch $RIG/1/system/bin/linker64; validate RUNNER=/bin/true")
    ended.assert_error("built for Linux, but the device runs Android")


def test_the_ndk_s_command_line(rig, tmp_path):
    (tools := tmp_path / "my ndk/toolchains/llvm/prebuilt/linux-x86_64/bin").mkdir(parents=True)
    program(tools / "clang", f'echo "$@" >{tmp_path}/flags; exit 1')
    script = "touch $RIG/1/system/bin/linker64; validate ANDROID_ABI=arm64-v8a"
    rig(script, ANDROID_NDK_HOME=str(tmp_path / "my ndk")).assert_error("Compiling the runner")
    assert (tmp_path / "flags").read_text().startswith("--target=aarch64-linux-android26 ")


TOOLCHAIN = """load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "tool_path")
def _config(ctx):
    tools = [tool_path(name = n, path = "/usr/bin/aarch64-linux-gnu-" + n) for n in "gcc ld ar cpp gcov nm objdump strip".split(" ")]
    facts = {n: "arm64" for n in "toolchain_identifier host_system_name target_system_name target_cpu target_libc compiler abi_version abi_libc_version".split(" ")}
    return cc_common.create_cc_toolchain_config_info(ctx = ctx, tool_paths = tools, cxx_builtin_include_directories = ["/usr"], **facts)
config = rule(implementation = _config, provides = [CcToolchainConfigInfo])
"""  # noqa: E501
TOOLCHAIN_BUILD = """load(":config.bzl", "config")
config(name = "config")
filegroup(name = "none")
cc_toolchain(name = "arm64", toolchain_config = ":config",
             all_files = ":none", compiler_files = ":none", dwp_files = ":none",
             linker_files = ":none", objcopy_files = ":none", strip_files = ":none")
cc_toolchain_suite(name = "suite", toolchains = {"arm64-v8a": ":arm64"})
"""


def offline_workspace(folder):
    """Parity's runner, an ARM64 toolchain, and stubs for the two repositories that bazel 4 would download."""
    shutil.copytree(HOME / "parity/runner", folder / "app")
    files = {"WORKSPACE": "", ".bazelignore": "stubs", "arm/config.bzl": TOOLCHAIN, "arm/BUILD": TOOLCHAIN_BUILD}
    options = [
        f"startup --batch --output_user_root={folder.parent}/bazel",
        "build --experimental_repository_disable_download",
    ]
    natives = {"cc": "toolchain toolchain_suite library binary", "java": "runtime import toolchain binary library"}
    for language, rules in natives.items():
        stub, names = f"stubs/rules_{language}", [f"{language}_{rule}" for rule in rules.split()]
        files |= {f"{stub}/WORKSPACE": "", f"{stub}/{language}/BUILD": ""}
        files[f"{stub}/{language}/defs.bzl"] = "".join(f"def {n}(**k):\n    native.{n}(**k)\n" for n in names)
        options.append(f"build --override_repository=rules_{language}={json.dumps(str(folder / stub))}")
    for name, text in (files | {".bazelrc": "\n".join(options)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_bazel(rig, tmp_path):
    offline_workspace(tmp_path / "workspace")
    config = "ANDROID_ABI=arm64-v8a\nBAZEL_WORKSPACE='workspace'\nBAZEL_TARGET=//app:runner\n"
    flags = "-c opt --crosstool_top=//arm:suite --cpu={abi} --host_crosstool_top=@bazel_tools//tools/cpp:toolchain"
    ended = rig("validate", config=config + f"BAZEL_FLAGS=\"{flags} --copt='-DWORDS=a b'\"\n")
    assert (ended.status, ended.verdict) == (0, "pass"), ended.text
    (built := tmp_path / "workspace/bazel-bin/app/runner").unlink()
    built.write_text("built anew")
    again = f"{sys.executable} {HOME}/validate.py judge model.config"
    finish(again.split(), tmp_path, tmp_path / "report.json").assert_error("runner has changed")
    rig("validate", config=config).assert_error("built for x86_64, but the device needs arm64-v8a", "--platforms")
    (tmp_path / "workspace/app/runner.c").write_text("broken")
    rig("validate ANDROID_ABI=x86_64", config=config).assert_error("bazel could not build //app:runner")


def test_the_library_archive_supplies_the_engine(rig, tmp_path):
    wheel = next((HOME / ".rig/wheels").glob("*aarch64.whl"))
    shutil.copy(wheel, tmp_path / "litert-7-arm64-v8a.zip")
    config = "ANDROID_ABI=arm64-v8a\nLIBRARY_URL=http://127.0.0.1:8000/litert-{version}-{abi}.zip\nLIBRARY_VERSION=7\n"
    serve = f"read -r < <({sys.executable} -um http.server -b 127.0.0.1 8000 2>served)"
    ended = rig(f"{serve}; validate && validate", config=config + f"LIBRARY_SHA256={disk.sha256(wheel)}\n")
    assert ended.status == 0, ended.text
    assert (tmp_path / "served").read_text().count("GET /litert-7-arm64-v8a.zip") == 1
    assert "libpywrap_litert_common.so" in ended.report["device"]["files"]


def test_a_fault_of_the_device_alone_is_bisected(rig, tmp_path, real_runner):
    """The stand-in spoils what is no larger than the second layer's result, which the first layer's is."""
    spoil = 'if [ "$(wc -c <out/0_0.raw)" -le 4096 ]; then cp out/2_0.raw out/1_0.raw; fi'
    program(tmp_path / "spoils", f'./real "$@"; {spoil}')
    ended = rig(f"{MAKE} locate RUNNER=spoils", config=real_runner)
    assert ended.report["culprit"]["nodes"] == ["block2/conv", "block2/bias", "block2/relu"], ended.text


def test_the_readme_s_command_for_a_phone(rig):
    (command,) = (line for line in readme_commands() if "RUNTIME=gpu" in line)
    rig.prepare("RUNTIME=gpu")
    ended = rig(f'cp model.config net.config; make() {{ command {MAKE} "$@"; }}; {command}\n')
    assert (ended.status, ended.report["runtime"]) == (0, "gpu"), ended.text
