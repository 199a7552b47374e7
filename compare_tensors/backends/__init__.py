"""The sides that run, or that have run: each gives tensors for inputs."""
