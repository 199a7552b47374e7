"""The other side, from a dump or a second model, as `Evidence`: its tensors, paired with the model's."""
