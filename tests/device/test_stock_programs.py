"""The other engines' device programs. Real builds run where a variable names them; stand-in scripts cover the command
lines and the guards, and say nothing about any engine."""

from pathlib import Path

import pytest
import tensorflow as tf

from tests.support.engines import keys_for, outside
from tests.support.graphs import two_inputs, two_outputs
from tests.support.harness import MAKE, program
from tests.support.nets import save_graph


def lines(keys):
    return "".join(f"{key}='{value}'\n" for key, value in keys.items())


def real_keys(engine):
    if engine == "mnn":
        return {"ENGINE": "mnn", "RUNNER": Path(outside("MNN_TOOLS", "MNN's built tools"), "ModuleBasic.out")}
    keys = keys_for("mace")
    return keys | {"RUNNER": Path(keys["MACE_HOME"], "build/cmake-build/host/install/bin/mace_run")}


@pytest.mark.parametrize("engine", ["mnn", "mace"])
class TestRealBuilds:
    def test_through_adb(self, rig, engine, tmp_path):
        for name, build, outputs in ("a.pb", two_inputs, "y"), ("b.pb", two_outputs, "zeta,alpha"):
            words = f"TF_MODEL_FILE_PATH={save_graph(tmp_path / name, build)} TF_OUTPUT_NODE={outputs}"
            ended = rig(f"validate {words} && {MAKE} package {words} PACKAGE_DIR=p", config=lines(real_keys(engine)))
            assert (ended.status, ended.verdict, rig.left) == (0, "pass", []), ended.text
        assert (tmp_path / "p/model.data").exists() == (engine == "mace")
        assert rig("validate PRECISION=fp16", config=lines(real_keys(engine))).verdict == "pass"

    def test_a_build_without_a_gpu_does_not_pass_for_one(self, rig, engine):
        ended = rig("validate RUNTIME=gpu", config=lines(real_keys(engine)))
        assert (ended.status, ended.verdict) == (2, "error") and "run" in ended.text and "Unexpected" not in ended.text


def test_mace_s_converter_quantises_for_the_dsp(make):
    words = (f"{key}={value}" for key, value in real_keys("mace").items())
    ended = make(*words, "RUNTIME=dsp", "DSP_MODE=3", "TF_OUTPUT_NODE=block2/relu", target="convert")
    assert ended.status == 0 and b"Supernode" in Path(ended.text.strip()).read_bytes(), ended.text


@pytest.fixture
def stand_in(rig, tmp_path):
    """Runs a script as the engine's program, on a model whose output is its input. Its calls go to the file `calls`."""
    save_graph(tmp_path / "g.pb", lambda new: tf.nn.relu(new("in/x", [1, 3]), "y"))

    def run(keys, script, words=""):
        program(
            tmp_path / "stock",
            f'echo "$MACE_TUNING $MACE_LIMIT_OPENCL_KERNEL_TIME $*" >>/data/local/tmp/calls\n{script}',
        )
        config = lines(keys | {"TF_MODEL_FILE_PATH": "g.pb", "INPUT_RANGE": "0,1", "RUNNER": "stock"})
        rig.prepare(words, config)
        ended = rig(f"validate {words}; s=$?; mv $RIG/1/data/local/tmp/calls . 2>/dev/null; exit $s", config=config)
        run.calls = (tmp_path / "calls").read_text().splitlines() if (tmp_path / "calls").exists() else []
        return ended

    return run


def test_module_basic_s_command_line_and_silent_failures(stand_in):
    keys, copies = {"ENGINE": "mnn"}, 'cp "$2/in/x.txt" output/1_0.txt; echo "Avg= 2.5 ms"'
    ended = stand_in(keys, copies, "THREADS=3 PRECISION_MODE=low")
    assert (ended.status, ended.report["latency_ms"]["median"]) == (0, 2.5), ended.text
    assert stand_in.calls[0].split() == "model.mnn in/0 0 0 1 3 2 cache/kernels.bin".split()  # noqa: SIM905
    stand_in(keys, f"{copies}; echo TESTERROR cannot open").assert_error("TESTERROR")
    stand_in(keys, f'[ "$2" = in/4 ] || {{ {copies}; }}').assert_error("4_0.txt")
    assert stand_in(keys, f"{copies}; echo 0 >>output/1_0.txt").verdict == "fail"

    compiles = f'{copies}; echo kernels >"$8"'
    assert stand_in(keys, compiles, "RUNTIME=gpu BACKEND=vulkan").status == 0
    assert [call.split()[3:7] for call in stand_in.calls[:2]] == [["7", "1", "4", "2"], ["7", "1", "1", "2"]]
    stand_in(keys, copies, "RUNTIME=gpu").assert_error("fell back")
    stand_in(keys, f'{compiles}; echo "Can\'t Find type=3 backend"', "RUNTIME=gpu").assert_error("fell back")


def test_benchmark_bin_s_command_line_and_silent_failures(stand_in):
    keys = keys_for("paddle")
    copies = (
        "for a; do case $a in --input_data_path=*) f=${a#*=} ;; --output_data_path=*) t=${a#*=} ;; esac; done; cp $f $t"
    )
    assert stand_in(keys, copies).status == 0
    assert {"--input_shape=1,3", "--input_data_type=float32", "--backend=x86"} <= set(stand_in.calls[0].split())
    stand_in(keys, "", "RUNNER=/bin/true").assert_error("2.13 or later")
    stand_in(keys, f"{copies}; echo Open input image x error.").assert_error("exited 0 but said")
    stand_in(keys, copies, "RUNTIME=gpu").assert_error("fell back")
    assert stand_in(keys, f"{copies}; echo kernels >cache/kernels.bin", "RUNTIME=gpu").status == 0
    assert {"--backend=opencl,x86", "--gpu_precision=fp16", "--opencl_tune_mode=normal"} <= set(
        stand_in.calls[0].split()
    )


def test_mace_run_s_command_line_and_silent_failures(stand_in, tmp_path):
    for name in "m.pb", "m.data":
        (tmp_path / name).write_text(name)
    keys = {"ENGINE": "mace", "CONVERTED_MODEL": "m.pb", "RUNTIME": "gpu", "LIMIT_OPENCL_KERNEL_TIME": 1}
    copies = 'for f in "${1#*=}"/in_x.*; do cp $f out/y.${f##*.}; done'
    assert stand_in(keys, f"{copies}; echo 'runtimes: [GPU]'").status == 0
    tune, production = (call.split() for call in stand_in.calls)
    assert (tune[:3], production[:3]) == (["1", "1", "--input_dir=first"], ["0", "1", "--input_dir=in"])
    assert {"--input_node=in/x", "--output_shape=1,3", "--opencl_parameter_file=cache/tuned.bin"} <= set(production)
    stand_in(keys, f"{copies}; echo 'runtimes: [CPU]'").assert_error("ran on the GPU")
    falls_back = f"{copies}; echo 'runtimes: [GPU] Op y(Activation) fall back to CPU'"
    stand_in(keys, falls_back).assert_error("Activation on the CPU", "ALLOW_FALLBACK=1")
    ended = stand_in(keys, falls_back, "ALLOW_FALLBACK=1")
    assert ended.status == 0 and "Activation on the CPU, 1 op in all" in ended.text
    stand_in(keys, "echo 'runtimes: [GPU]'").assert_error("without writing")
    stand_in(keys, f"{copies}; echo >>out/y.0; echo 'runtimes: [GPU]'").assert_error("13 bytes")
    stand_in(keys, "exec yes 'runtime error, retry'").assert_error("retry")


def test_a_command_template_serves_any_engine(stand_in):
    keys = {"ENGINE": "mnn", "RUNNER_COMMAND": "{runner} {model} {inputs} {outputs}"}
    assert stand_in(keys, 'cp "$2" "$3"').status == 0 and stand_in.calls[0].split()[0] == "model.mnn"
