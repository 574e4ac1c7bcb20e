"""`--check` under `overlay`, on a GPU or over a stand-in for NVIDIA's runtime."""
