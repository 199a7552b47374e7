"""Which operators a runtime gets wrong, from models of one node.

case         one node with its inputs, as a model
node_tests   ONNX's own cases
hard_cases   ours: `templates` of nodes, each attribute away from its default, and hard `values`
model_cases  the nodes of the user's model, on its own values and on hard ones
oracle       what the specification gives for a case, and how far rounding may take a runtime from that
trial        one case on the runtime, and why it fails
jobs         the whole run
resize_suite `resize-check grade --runtime`
"""
