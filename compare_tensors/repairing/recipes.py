"""The restored nodes in the words of onnxruntime's converters, which onnxconverter-common shares."""

from collections.abc import Sequence

from compare_tensors.model.network import Network
from compare_tensors.repairing.units import Unit
from compare_tensors.results.repair import Recipe

# The first of these operators that the candidate has tells its quantiser.
QUANTIZERS = {
    "MatMulNBits": "MatMulNBitsQuantizer",
    "GatherBlockQuantized": "MatMulNBitsQuantizer",
    "MatMulBnb4": "MatMulBnb4Quantizer",
    "DynamicQuantizeLinear": "quantize_dynamic",
    "DynamicQuantizeLSTM": "quantize_dynamic",
    "QuantizeLinear": "quantize_static",
}


def recipes(candidate: Network, restored: Sequence[Unit]) -> tuple[Recipe, ...]:
    """None where a node has no name, since a converter could not be told of it."""
    present = {node.op_type for node in candidate.nodes}
    quantizer = next((name for op_type, name in QUANTIZERS.items() if op_type in present), None)
    quantized = [node for unit in restored if unit.precision == "int8" for node in unit.nodes]
    has_halves = any(weight.data_type == weight.FLOAT16 for weight in candidate.weights.values())
    halved = [node for unit in restored if unit.precision == "fp16" or has_halves for node in unit.nodes]
    if not all(node.proto.name and not node.caller for node in (*quantized, *halved)):
        return ()
    found = []
    if quantizer and quantized:
        names = [node.name for node in quantized]
        if quantizer == "quantize_dynamic":  # it first splits each Gemm, and looks for the names of the parts
            names += [f"{node.name}_MatMul" for node in quantized if node.op_type == "Gemm"]
        found.append(Recipe(quantizer, "nodes_to_exclude", tuple(dict.fromkeys(names))))
    if halved:
        names = [node.name for node in halved]
        found.append(Recipe("convert_float_to_float16", "node_block_list", tuple(dict.fromkeys(names))))
    return tuple(found)
