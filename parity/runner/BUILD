# Parity compiles runner.c itself unless BAZEL_TARGET is set. To use bazel, copy this folder into a workspace that has a
# toolchain for the device. Bazel 9 also needs cc_binary loaded from rules_cc.
cc_binary(
    name = "runner",
    srcs = ["runner.c"],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
)
