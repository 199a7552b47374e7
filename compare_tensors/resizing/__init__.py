"""The jobs of `resize-check`. Each returns a Comparison with `resize` set, and prints nothing.

pair, translating      name or explain the resize between two tensors; find a call's twin in another framework
pair_files, stating    the two files as arrays; the parts of a statement that people leave out
pair_text              the headline and tables of a pair
model_input            an image against what a model was fed
running, storing       carry out a call, and write a tensor
modes, trials          check a coordinate mode against real runtimes, and find its `neighbours`
catalogue              every framework's conventions, from its row
audit, model_nodes     a model's Resize nodes, at the shapes that `model_shapes` pins, and their `hazards`
suite, cases, grade    the conformance cases, their folder, and the marking of a runtime's outputs
node, quirks           one ONNX Resize as a model; where onnxruntime is known to leave the specification
findings               hazards and quirks as data; the one place that builds a Worded
sides, judging         a file as one array; the ordinary comparison, at a resize's tolerance
"""
