"""Pretrained ResNet-18 (timm/resnet18.a1_in1k, Apache-2.0) as ONNX, built from its weights without torch.

For a machine with no network, `python3 resnet18.py FILE` prepares it, and NNPASS_RESNET18=FILE uses it.
"""

import sys

import onnx
from onnx import helper, numpy_helper

MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]


def download_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def build(weights):
    nodes = []

    def add(op_type, *inputs, output=None, **attributes):
        name = output or f"{op_type}{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv_norm(x, conv, norm, stride=1):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", pads=[pad] * 4, strides=[stride] * 2)
        parts = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return add("BatchNormalization", x, *parts)

    def block(x, name):
        shrinks = f"{name}.downsample.0.weight" in weights
        y = add("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        skip = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        return add("Relu", add("Add", y, skip))

    x = add("Relu", conv_norm("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = block(block(x, f"layer{stage}.0"), f"layer{stage}.1")
    add(
        "Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1, output="logits"
    )

    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [
            numpy_helper.from_array(array, name)
            for name, array in weights.items()
            if "num_batches" not in name
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(build(download_weights()), sys.argv[1])
