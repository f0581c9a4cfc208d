"""What a kernel costs on a GPU, worked out by the real compiler with no GPU present."""
