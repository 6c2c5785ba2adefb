"""Made-up inspector reports, in the layouts that TensorRT 8, 10 and 11 print."""

import json

import pytest

from deployval_engines.tensorrt_engine.precision import count_layers, overall

FP32, FP16 = "Row major linear FP32", "Channel major FP16 format where channel % 8 == 0"
INT8 = "Thirty-two wide channel vectorized row major Int8 format"
HIDDEN = "N/A due to dynamic shapes"


def layer(kind, source, result=None, key="Format/Datatype", **more):
    tensors = {"Inputs": [{key: source}], "Outputs": [{key: result or source}]}
    return {"Name": "fp16_int8_in_a_name", "LayerType": kind, **tensors, **more}


CASES = {
    "names only": (["conv_fp16", "relu"], "unknown"),
    "plain": ([layer("CaskConvolution", FP32), layer("PointWiseV2", FP32)], "fp32"),
    "fp16 only at the ends": (
        [
            layer("Reformat", FP16, FP32),
            layer("CaskConvolution", FP32),
            layer("kgen", "Float", "Half"),
        ],
        "fp32",
    ),
    "fp32 only at the ends": ([layer("Reformat", FP32, FP16), layer("Convolution", FP16)], "fp16"),
    "byte images": ([layer("PointWiseV2", "UInt8"), layer("gemm", "Float")], "fp32"),
    "mixed": ([layer("CaskConvolution", INT8, FP32), layer("CaskConvolution", FP16)], "int8"),
    "fp16 between convolutions": ([layer("gemm", "Float"), layer("kgen", "Half")], "fp16"),
    "newer key": ([layer("correlation", "Half", key="Datatype")], "fp16"),
    "bf16": ([layer("gemm", "BFloat16")], "bf16"),
    "tf32": ([layer("gemm", "Float", TacticName="sm80_xmma_gemm_f32f32_tf32f32_f32_nn")], "tf32"),
    "kernel": ([layer("gemm", HIDDEN, TacticName="sm80_xmma_gemm_f16f16_f16f32_f32")], "fp16"),
    "weights": ([layer("CaskConvolution", HIDDEN, Weights={"Type": "Int8", "Count": 9})], "int8"),
    "one unreadable": ([layer("gemm", HIDDEN), layer("gemm", "Float")], "unknown"),
    "fused out of sight": ([layer("Myelin", FP32), layer("CaskConvolution", FP32)], "unknown"),
}


@pytest.mark.parametrize(("layers", "expected"), CASES.values(), ids=CASES)
def test_precision_is_what_the_layers_compute_in(layers, expected):
    assert overall(count_layers(json.dumps({"Layers": layers}))) == expected


@pytest.mark.parametrize("report", [None, "", "{", "[]", "{}"])
def test_a_report_that_cannot_be_read_means_unknown(report):
    assert overall(count_layers(report)) == "unknown"
