"""safetensors files, and the folders of models."""
